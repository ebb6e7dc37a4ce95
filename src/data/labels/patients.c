#include "data/labels/patients.h"

#include <ctype.h>
#include <string.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* The first piece such as patient3, sub-01 or case_b07 that is not the image's class. */
static struct span find_patient(const struct data_file *file)
{
    for (const char *at = file->name + file->inner; *(at += strcspn(at, LETTERS));) {
        const struct span word = {at, strspn(at, LETTERS)};
        at += word.length;
        const char *number = at + strspn(at, "_- ");
        number += isalpha((unsigned char)*number) != 0;
        const size_t digits = strspn(number, DIGITS);
        const struct span piece = {word.text, (size_t)(number + digits - word.text)};
        if (digits > 0 && span_is_among(word, "patient subject participant person case sub") &&
            !(file->class && span_is(piece, file->class)))
            return piece;
    }
    return span_of("");
}

bool check_no_patients_in_paths(const struct dataset_index *dataset, struct error *err)
{
    const struct data_file *previous = NULL;
    struct span before = {0};
    FOR_EACH_FILE (file, &dataset->files)
        if (dataset->options.group_column || file->split == SPLIT_VALIDATION)
            return true;
    FOR_EACH_FILE (file, &dataset->files) {
        const struct span patient = file->split == SPLIT_TRAIN ? find_patient(file) : span_of("");
        if (previous && patient.length > 0 && spans_equal(patient, before))
            return fail_usage(err,
                              "%s and %s may be of one patient, whose images must stay together; "
                              "add a table with the columns file and patient, or set "
                              "group_column: none",
                              previous->name, file->name);
        previous = file;
        before = patient;
    }
    return true;
}
