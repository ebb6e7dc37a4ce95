#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/any_format.h"
#include "command.h"

static bool record(struct checkpoint *checkpoint, const char *pair, struct error *err)
{
    const int length = (int)strcspn(pair, "=");
    if (length == 0 || !pair[length])
        return fail_usage(err, "--record %.200s: expected KEY=TEXT", pair);
    char *key = format_text(err, "%.*s", length, pair);
    const bool recorded = key && checkpoint_set_text(checkpoint, key, pair + length + 1, err);
    free(key);
    return recorded;
}

static bool run(const struct arguments *arguments, struct error *err)
{
    if (!expect_operands(arguments, 2, 2, err))
        return false;
    const char *from = arguments->operands[0], *to = arguments->operands[1];
    if (!names_pth_file(to) && !ends_with_ignoring_case(to, ".safetensors"))
        return fail_usage(
            err, "%s: the name must end in .safetensors, .pth or .pt, to say which format to write",
            to);
    inherit_privacy(from);
    struct checkpoint *checkpoint =
        refuse_overwrite(from, to, err) ? checkpoint_load(from, err) : NULL;
    bool done = checkpoint != NULL;
    for (size_t i = 0; done && i < arguments->flag_count; i++)
        done = strcmp(arguments->flags[i]->name, "record") != 0 ||
               record(checkpoint, arguments->values[i], err);
    done = done && checkpoint_save(to, checkpoint, err);
    checkpoint_destroy(checkpoint);
    return done;
}

int main(int argc, char **argv)
{
    static const struct flag flags[] = {
        {"record", 0, "KEY=TEXT", "put this into the metadata; may be repeated"},
        KEY_FLAG,
        {0},
    };
    static const struct command command = {"fedavg_convert", "[--record KEY=TEXT]... IN OUT",
                                           "Convert between .safetensors and PyTorch's .pth.",
                                           flags, run};
    return command_main(&command, argc, argv);
}
