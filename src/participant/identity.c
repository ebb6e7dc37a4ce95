#include "participant/identity.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"

/* In order of precedence. An array task has a rank too, which is always 0. mpirun comes before
 * Slurm's rank, because inside an allocation its processes inherit one that is not theirs. */
static const char *const variables[] = {
    "FEDAVG_ID", "SLURM_ARRAY_TASK_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK",
    "PMIX_RANK", "SLURM_PROCID",        "JOB_COMPLETION_INDEX",
};

static bool parse(struct id_range *ids, const char *text, int64_t workers, struct error *err)
{
    char word[64] = "";
    while (isspace((unsigned char)*text))
        text++;
    append_text(word, sizeof word, "%s", text);
    for (size_t length = strlen(word); length > 0 && isspace((unsigned char)word[length - 1]);)
        word[--length] = '\0';

    int64_t numbers[2];
    bool single = match_numbers(word, "#", numbers);
    if ((single || match_numbers(word, "#-#", numbers)) && numbers[0] <= numbers[!single] &&
        numbers[!single] < workers) {
        *ids = (struct id_range){numbers[0], numbers[!single]};
        return true;
    }
    return fail_usage(err, "'%s' is not an id; ids go from 0 to %" PRId64, word, workers - 1);
}

static bool ask(struct id_range *ids, int64_t workers, struct error *err)
{
    char *line = NULL;
    size_t capacity = 0;
    bool answered = false;
    while (!answered) {
        fputs("Enter process id: ", stderr);
        bool ended = getline(&line, &capacity, stdin) < 0;
        if (ended || !isatty(STDIN_FILENO))
            fputc('\n', stderr);
        if (ended)
            break;
        answered = parse(ids, line, workers, err);
        if (!answered)
            fprintf(stderr, "%s\n", make_printable(err->message));
    }
    free(line);
    return answered ||
           fail_usage(err, "no id was given; type one from 0 to %" PRId64 ", or use --id",
                      workers - 1);
}

bool identity_find(struct id_range *ids, const char *given, int64_t workers, struct error *err)
{
    if (given)
        return parse(ids, given, workers, err) || fail_within(err, "--id");
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *value = getenv(variables[i]);
        if (value && *value)
            return parse(ids, value, workers, err) || fail_within(err, "%s", variables[i]);
    }
    return ask(ids, workers, err);
}
