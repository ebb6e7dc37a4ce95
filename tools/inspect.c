#include <inttypes.h>
#include <string.h>

#include "base/terminal.h"
#include "base/text.h"
#include "command.h"
#include "offline/audit.h"
#include "offline/inspect.h"

static struct name number_at(const json_t *object, const char *key)
{
    struct name number = {"-"};
    if (json_is_number(json_object_get(object, key)))
        snprintf(number.text, sizeof number.text, "%.3g", json_number_at(object, key));
    return number;
}

static int widest_name(const json_t *tensors)
{
    size_t widest = strlen("tensor");
    for (size_t i = 0; i < json_array_size(tensors); i++)
        widest = max_size(widest, strlen(json_text_at(json_array_get(tensors, i), "name")));
    return (int)min_size(widest, 60);
}

static void print_tensor(const json_t *tensor, int width)
{
    char shape[512] = "", remarks[128] = "";
    size_t index;
    const json_t *size;
    json_array_foreach (json_object_get(tensor, "shape"), index, size)
        append_text(shape, sizeof shape, "%s%lld", index ? "x" : "", json_integer_value(size));
    if (json_integer_at(tensor, "nan") > 0)
        append_text(remarks, sizeof remarks, "  %" PRId64 " NaN", json_integer_at(tensor, "nan"));
    if (json_integer_at(tensor, "infinite") > 0)
        append_text(remarks, sizeof remarks, "  %" PRId64 " infinite",
                    json_integer_at(tensor, "infinite"));
    if (json_is_true(json_object_get(tensor, "all_zero")))
        append_text(remarks, sizeof remarks, "  all zero");
    print_line("  %-*s %-4s %-13s %9s %9s %9s %9s%s", width, json_text_at(tensor, "name"),
               json_text_at(tensor, "dtype"), *shape ? shape : "scalar",
               number_at(tensor, "min").text, number_at(tensor, "max").text,
               number_at(tensor, "mean").text, number_at(tensor, "std").text, remarks);
}

static void print_facts(const json_t *facts)
{
    const json_t *tensors = json_object_get(facts, "tensors"), *value;
    const int width = widest_name(tensors);
    const char *key;
    size_t index;
    print_line("%s: %zu tensors, %" PRId64 " values", json_text_at(facts, "file"),
               json_array_size(tensors), json_integer_at(facts, "elements"));
    json_object_foreach (json_object_get(facts, "metadata"), key, value)
        print_line("  %s: %s", key,
                   strcmp(key, "graph") == 0
                       ? name_of("%zu bytes; see --graph", json_string_length(value)).text
                       : json_string_value(value));
    print_line("  %-*s %-4s %-13s %9s %9s %9s %9s", width, "tensor", "type", "shape", "min", "max",
               "mean", "std");
    json_array_foreach (tensors, index, value)
        print_tensor(value, width);
}

static void print_verdict(const json_t *verdict)
{
    if (json_is_true(json_object_get(verdict, "ok")))
        print_line("%s: ok%s", json_text_at(verdict, "file"),
                   json_is_true(json_object_get(verdict, "checksum")) ? ""
                                                                      : " (it has no checksum)");
    else
        terminal_say(TONE_ERROR, "%s", json_text_at(verdict, "error"));
}

/* Takes over `facts`, which are NULL if the file could not be read. */
static json_t *judge(const char *path, json_t *facts, struct error *err)
{
    size_t index;
    const json_t *tensor;
    bool sound = facts != NULL;
    json_array_foreach (json_object_get(facts, "tensors"), index, tensor)
        if (sound && !json_object_get(tensor, "unbounded") &&
            json_integer_at(tensor, "nan") + json_integer_at(tensor, "infinite") > 0)
            sound = fail(err, "%s: tensor %s holds a NaN or an infinity", path,
                         json_text_at(tensor, "name"));
    json_t *verdict = json_pack("{so sb sb so*}", "file", json_safe_string(path), "ok", sound,
                                "checksum", json_is_true(json_object_get(facts, "checksum")),
                                "error", sound ? NULL : json_safe_string(err->message));
    json_decref(facts);
    return verdict;
}

static void print_each(const json_t *list)
{
    size_t index;
    const json_t *item;
    json_array_foreach (list, index, item)
        (json_object_get(item, "ok") ? print_verdict : print_facts)(item);
}

/* One bad file does not hide the others. */
static bool examine(const struct arguments *arguments, bool verifying, struct error *err)
{
    json_t *list = json_array();
    bool sound = true;
    for (size_t i = 1; i < arguments->operand_count; i++) {
        json_t *item = inspect_checkpoint(arguments->operands[i], err);
        if (verifying || !item)
            item = judge(arguments->operands[i], item, err);
        sound &= !json_is_false(json_object_get(item, "ok"));
        sound &= json_array_append_new(list, item) == 0;
    }
    return (print_result(arguments, list, print_each) && sound) || fail_quietly(err);
}

static void print_differences(const json_t *result)
{
    const json_t *tensors = json_object_get(result, "tensors"), *tensor;
    const int width = widest_name(tensors);
    size_t index, differing = 0;
    print_line("%-*s %10s %10s %10s %10s", width, "tensor", "distance", "relative", "largest",
               "cosine");
    json_array_foreach (tensors, index, tensor) {
        differing += json_is_false(json_object_get(tensor, "same"));
        if (*json_text_at(tensor, "mismatch"))
            print_line("%-*s %s", width, json_text_at(tensor, "name"),
                       json_text_at(tensor, "mismatch"));
        else
            print_line("%-*s %10s %10s %10s %10.6f", width, json_text_at(tensor, "name"),
                       number_at(tensor, "distance").text, number_at(tensor, "relative").text,
                       number_at(tensor, "largest").text,
                       json_is_number(json_object_get(tensor, "cosine"))
                           ? json_number_at(tensor, "cosine")
                           : NAN);
    }
    print_line("%zu of %zu tensors differ", differing, json_array_size(tensors));
}

static void print_audit(const json_t *result)
{
    size_t index;
    const json_t *round;
    json_array_foreach (json_object_get(result, "rounds"), index, round)
        print_line("round %" PRId64 ": %s: %s", json_integer_at(round, "round"),
                   json_text_at(round, "result"), json_text_at(round, "detail"));
    const json_t *roster = json_object_get(result, "roster");
    if (roster && json_is_true(json_object_get(result, "sound")))
        print_line("signatures: agree with %s",
                   json_is_true(json_object_get(roster, "given"))
                       ? "the roster"
                       : "the run's own copy of its roster, which whoever writes there could "
                         "replace; give --roster FILE");
    if (*json_text_at(result, "reason"))
        print_line("not shown to be sound: %s", json_text_at(result, "reason"));
}

static void print_graph(const json_t *graph)
{
    json_dumpf(graph, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    putchar('\n');
}

static bool print_and_exit_by(const struct arguments *arguments, json_t *result,
                              void (*print)(const json_t *), const char *key, struct error *err)
{
    const bool passed = json_is_true(json_object_get(result, key));
    return print_result(arguments, result, print) && (passed || fail_quietly(err));
}

static bool run(const struct arguments *arguments, struct error *err)
{
    const char *const *operands = arguments->operands;
    double tolerance = 0;
    if (argument(arguments, "graph"))
        return expect_flags(arguments, "graph json private-dir", "--graph", err) &&
               expect_operands(arguments, 1, 1, err) &&
               print_result(arguments, inspect_graph(operands[0], err), print_graph);
    if (!expect_operands(arguments, 2, SIZE_MAX, err) ||
        !argument_number(arguments, "tolerance", 0, 1e30, &tolerance, err))
        return false;
    if (strcmp(operands[0], "show") == 0 || strcmp(operands[0], "verify") == 0)
        return examine(arguments, strcmp(operands[0], "verify") == 0, err);
    if (strcmp(operands[0], "diff") == 0)
        return expect_operands(arguments, 3, 3, err) &&
               print_and_exit_by(arguments,
                                 compare_checkpoints(operands[1], operands[2], tolerance, err),
                                 print_differences, "same", err);
    if (strcmp(operands[0], "audit") == 0)
        return expect_operands(arguments, 2, 2, err) &&
               print_and_exit_by(arguments,
                                 audit_run(operands[1], argument(arguments, "roster"), err),
                                 print_audit, "sound", err);
    return fail_usage(err, "unknown command '%s'; choose show, verify, diff or audit", operands[0]);
}

int main(int argc, char **argv)
{
    static const struct flag flags[] = {
        {"tolerance", 0, "T", "diff: let elements differ by this much; default 0"},
        {"roster", 0, "FILE", "audit: hold the signatures against this roster"},
        {"graph", 0, NULL, "print the graph of the model in FILE"},
        KEY_FLAG,
        JSON_FLAG,
        {0}};
    static const struct command command = {
        "fedavg_inspect", "show FILE... | verify FILE... | diff A B | audit DIR | --graph FILE",
        "Look into checkpoints, check them, compare two, or recompute a run's averages.", flags,
        run};
    return command_main(&command, argc, argv);
}
