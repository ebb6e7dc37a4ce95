#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/any_format.h"
#include "command.h"
#include "data/codecs/decode.h"
#include "report/history.h"

typedef void writer(FILE *out, const struct history *histories, size_t count);

static bool publish(const char *path, writer *write, const struct history *histories, size_t count,
                    struct error *err)
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return fail_memory(err);
    write(out, histories, count);
    const bool whole = !ferror(out);
    bool published = ((fclose(out) == 0 && whole) || fail_memory(err)) &&
                     file_publish(user_paths(), path, text, size, PUT_REPLACE, err);
    free(text);
    return published;
}

/* A slip of the shell's completion must not replace a model or a record with its plot. */
static bool check_name(const char *path, struct error *err)
{
    static const char *const suffixes[] = {".safetensors", ".json", ".jsonl", ".yml", "log.txt"};
    bool precious = path && names_pth_file(path);
    for (size_t i = 0; path && i < COUNT_OF(suffixes); i++)
        precious |= ends_with_ignoring_case(path, suffixes[i]);
    const bool image = path && names_image(path);
    return !(precious || image) || fail_usage(err, "%s is named like %s; write to a .html or .csv",
                                              path, image ? "a picture" : "a run's own file");
}

static bool run(const struct arguments *arguments, struct error *err)
{
    const char *page = argument(arguments, "output"), *table = argument(arguments, "csv");
    const size_t count = arguments->operand_count;
    const bool as_json = argument(arguments, "json");
    if (!expect_operands(arguments, 1, SIZE_MAX, err) ||
        !(page || table || as_json ||
          fail_usage(err, "name a file to write with -o or --csv, or give --json")))
        return false;
    if (page && table && strcmp(page, table) == 0)
        return fail_usage(err, "-o and --csv name the same file");
    if (!check_name(page, err) || !check_name(table, err))
        return false;
    struct history *histories = allocate(count, sizeof *histories, err);
    bool done = histories != NULL;
    for (size_t i = 0; done && i < count; i++)
        done = history_read(&histories[i], arguments->operands[i], err);
    done = done && (!page || publish(page, write_html, histories, count, err)) &&
           (!table || publish(table, write_csv, histories, count, err)) &&
           (!as_json || print_result(arguments, histories_json(histories, count, err), NULL));
    for (size_t i = 0; histories && i < count; i++)
        history_release(&histories[i]);
    free(histories);
    return done;
}

int main(int argc, char **argv)
{
    static const struct flag flags[] = {
        {"output", 'o', "FILE", "write one self-contained HTML page"},
        {"csv", 0, "FILE", "write the records as CSV"},
        JSON_FLAG,
        {0},
    };
    static const struct command command = {"fedavg_report", "DIR... -o FILE.html",
                                           "Plot a run, or compare several.", flags, run};
    return command_main(&command, argc, argv);
}
