#include "data/labels/headings.h"

#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "data/class_names.h"

/* The words are as loose_spelling() gives them. */
static const struct {
    enum heading heading;
    const char *words, *endings;
} known[] = {
    {HEADING_LABEL, "label labels class classes target labelname classname labelid classid", ""},
    {HEADING_CATEGORY, "category", ""},
    {HEADING_LIKELY_LABEL, "diagnosis dx finding disease grade species breed type", ""},
    {HEADING_PATIENT, "patient patients subject participant pat subj mrn",
     "id ids no nr nbr num number name code uid key #"},
    {HEADING_CASE, "case", "id no nr num number uid #"},
    {HEADING_CASE, "lesionid", ""},
    {HEADING_MAYBE_GROUP,
     "group pid person individual donor animal study studyinstance series exam slide "
     "accession video user writer speaker",
     "id no nr num number uid #"},
    {HEADING_SPLIT,
     "split splits subset partition set usage fold kfold cvfold holdout traintest "
     "datasplit isvalid isval isvalidation istrain istraining istrainingimage istest",
     "id name"},
    {HEADING_SOURCE, "dataset", ""},
    {HEADING_IDLE,
     "id index unnamed:0 imageid file filename path filepath width height note notes "
     "comment comments remark remarks",
     ""},
};

static bool matches(const char *text, const char *words, const char *endings)
{
    for (size_t length = strlen(text); length > 0; length--)
        if (span_is_among((struct span){text, length}, words) &&
            (!text[length] || is_among(text + length + (text[length] == '.'), endings)))
            return true;
    return false;
}

enum heading heading_of(const char *text)
{
    struct error ignored;
    char *loose = loose_spelling(text, &ignored);
    enum heading heading = HEADING_UNKNOWN;
    for (size_t i = 0; loose && !heading && i < COUNT_OF(known); i++)
        if (matches(loose, known[i].words, known[i].endings))
            heading = known[i].heading;
    /* As in anon_patient_id, or another language's Patientennummer; but not patient_age. */
    if (loose && !heading && strstr(loose, "patient") &&
        (ends_with(loose, "id") || ends_with(loose, "nummer") || ends_with(loose, "patient")))
        heading = HEADING_MAYBE_GROUP;
    free(loose);
    return heading;
}

bool ends_like_an_id(const char *text)
{
    while (*text && !span_is_among(span_of(text), "id ids no no. nr nr. num number nummer #"))
        text++;
    return *text != '\0';
}
