#include "base/text.h"
#include "checkpoint/any_format.h"
#include "command.h"

static bool run(const struct arguments *arguments, struct error *err)
{
    if (!expect_operands(arguments, 2, 2, err))
        return false;
    const char *from = arguments->operands[0], *to = arguments->operands[1];
    if (!names_pth_file(to) && !ends_with_ignoring_case(to, ".safetensors"))
        return fail_usage(
            err, "%s: the name must end in .safetensors, .pth or .pt, to say which format to write",
            to);
    struct checkpoint *checkpoint =
        refuse_overwrite(from, to, err) ? checkpoint_load(from, err) : NULL;
    bool done = checkpoint && checkpoint_save(to, checkpoint, err);
    checkpoint_destroy(checkpoint);
    return done;
}

int main(int argc, char **argv)
{
    static const struct flag flags[] = {{0}};
    static const struct command command = {
        "fedavg_convert", "IN OUT", "Convert between .safetensors and PyTorch's .pth.", flags, run};
    return command_main(&command, argc, argv);
}
