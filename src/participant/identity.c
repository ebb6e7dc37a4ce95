#include "participant/identity.h"

#include <ctype.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

/* The variables of something that numbers the processes that it starts. */
struct numbering {
    const char *index, *count;
    bool after_pipe; /* Scripts that pipe an id in under this one keep that id. */
    int64_t first;
};

static const struct numbering arrays[] = {
    {"SLURM_ARRAY_TASK_ID", "SLURM_ARRAY_TASK_COUNT"},
    {"PBS_ARRAY_INDEX", .after_pipe = true},
    {"PBS_ARRAYID", .after_pipe = true},
    {"LSB_JOBINDEX", .after_pipe = true, .first = 1},
    {"SGE_TASK_ID", .after_pipe = true, .first = 1},
};

/* mpirun comes before Slurm's rank, because inside an allocation its processes inherit one that is
 * not theirs. SLURM_NTASKS is no count: it is set for a batch script too, which runs once. */
static const struct numbering launchers[] = {
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"PMIX_RANK", "SLURM_STEP_NUM_TASKS"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
    {"JOB_COMPLETION_INDEX"},
};

static const struct numbering ours = {"FEDAVG_ID"},
                              torchrun = {"RANK", "WORLD_SIZE", .after_pipe = true};

static const char *text_in(const char *variable)
{
    const char *text = variable ? getenv(variable) : NULL;
    return text ? text : "";
}

/* -1 if it holds none. */
static int64_t number_in(const char *variable)
{
    int64_t number;
    return match_numbers(text_in(variable), "#", &number) && number <= INT32_MAX ? number : -1;
}

/* Outside an array, LSF sets its index to 0 and Grid Engine to "undefined". */
static const struct numbering *first_set(const struct numbering *list, size_t count)
{
    for (; count > 0; count--, list++)
        if (list->first ? number_in(list->index) >= list->first : *text_in(list->index) != '\0')
            return list;
    return NULL;
}

static bool parse(struct id_range *ids, const char *text, const char *origin, int64_t workers,
                  struct error *err)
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
        append_text(ids->origin, sizeof ids->origin, "%s", origin);
        return true;
    }
    return fail_usage(err, "%s: '%s' is not an id; ids go from 0 to %" PRId64, origin, word,
                      workers - 1);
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
        answered = parse(ids, line, "standard input", workers, err);
        if (!answered)
            fprintf(stderr, "%s\n", make_printable(err->message));
    }
    free(line);
    return answered ||
           fail_usage(err, "no id was given; type one from 0 to %" PRId64 ", or use --id",
                      workers - 1);
}

/* A launcher may pass on a pipe that nobody ever writes to, so the wait is short. */
static bool is_piped(void)
{
    return !isatty(STDIN_FILENO) && poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, 2000) > 0 &&
           ungetc(getchar(), stdin) != EOF;
}

static bool take(struct id_range *ids, const struct numbering *from, int64_t workers,
                 struct error *err)
{
    if (!from->first)
        return parse(ids, text_in(from->index), from->index, workers, err);
    return parse(ids, name_of("%" PRId64, number_in(from->index) - from->first).text,
                 name_of("%s - %" PRId64, from->index, from->first).text, workers, err);
}

/* Each task of `outer` has started ranks of `inner`. Their counts tell which are the workers. */
static bool take_nested(struct id_range *ids, const struct numbering *outer,
                        const struct numbering *inner, int64_t workers, struct error *err)
{
    const int64_t task = number_in(outer->index), tasks = number_in(outer->count);
    const int64_t rank = number_in(inner->index), ranks = number_in(inner->count);
    /* A task may be one worker whose other ranks only help it to train. */
    if (rank == 0 && !outer->after_pipe &&
        (ranks <= 1 || tasks == workers || (tasks < 0 && outer != arrays)))
        return take(ids, outer, workers, err);
    if ((ranks == workers && tasks != workers) || (ranks < 0 && outer->after_pipe))
        return take(ids, inner, workers, err);
    if (ranks == 1)
        return take(ids, outer, workers, err);
    if (outer == arrays && rank >= 0 && tasks * ranks == workers && tasks > 0)
        return parse(ids, name_of("%" PRId64, task * ranks + rank).text,
                     name_of("%s * %" PRId64 " + %s", outer->index, ranks, inner->index).text,
                     workers, err);
    return fail_usage(err,
                      "%s is %.20s and %s is %.20s, which leaves open which of the %" PRId64
                      " workers this is; say it with --id or FEDAVG_ID",
                      outer->index, text_in(outer->index), inner->index, text_in(inner->index),
                      workers);
}

bool identity_find(struct id_range *ids, const char *given, int64_t workers, struct error *err)
{
    if (given)
        return parse(ids, given, "--id", workers, err);
    if (first_set(&ours, 1))
        return take(ids, &ours, workers, err);
    const struct numbering *outer = first_set(arrays, COUNT_OF(arrays)),
                           *inner = first_set(launchers, COUNT_OF(launchers));
    /* RANK alone could be anybody's variable. With one process to a node, it adds nothing to the
     * number from whatever started torchrun, and unlike that it can change at a restart. */
    if (first_set(&torchrun, 1) && number_in(torchrun.count) > 0 &&
        (number_in("LOCAL_WORLD_SIZE") > 1 || (!inner && outer != arrays))) {
        outer = outer ? outer : inner;
        inner = &torchrun;
    }
    const bool may_ask = (!outer || outer->after_pipe) && (!inner || inner->after_pipe);
    if ((!outer && !inner) || (may_ask && is_piped()))
        return ask(ids, workers, err);
    return outer && inner ? take_nested(ids, outer, inner, workers, err)
                          : take(ids, outer ? outer : inner, workers, err);
}

void identity_find_rank(int64_t *rank, int64_t *count)
{
    const struct numbering *from =
        number_in(torchrun.count) > 0 ? &torchrun : first_set(launchers, COUNT_OF(launchers));
    *rank = from ? number_in(from->index) : -1;
    *count = from ? number_in(from->count) : -1;
    if (*rank < 0 || *rank >= *count) {
        *rank = 0;
        *count = 1;
    }
}
