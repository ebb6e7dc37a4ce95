/* Usage: probe_loss IN OUT. IN holds "outputs" [example, channel, position], "truth" and perhaps
 * "weights", and the rest of a criterion as metadata. OUT gets "loss" and "gradient". */
#include "checkpoint/any_format.h"

#include "oracle/probe.h"

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    const struct checkpoint *in = checkpoint_load(argv[1], &err);
    struct checkpoint *out = checkpoint_create(&err);
    struct pool *pool = pool_create(2, &err);
    require(in && out && pool);
    const struct tensor *outputs = checkpoint_find(in, "outputs"),
                        *weights = checkpoint_find(in, "weights");
    const struct criterion criterion = {{outputs->shape[1], 1, outputs->shape[2]},
                                        (enum task)checkpoint_number(in, "task", 0),
                                        (enum loss)checkpoint_number(in, "loss", 0),
                                        checkpoint_number(in, "smoothing", 0),
                                        weights ? weights->data : NULL,
                                        checkpoint_number(in, "by_example", 0) != 0};
    struct metrics metrics = {0};
    require(loss_check(&criterion, &err));
    loss_train(&criterion, pool, outputs->data, checkpoint_find(in, "truth")->data,
               outputs->shape[0], add_floats(out, "gradient", outputs->count), &metrics);
    *add_floats(out, "loss", 1) = (float)metrics_loss(metrics);
    require(checkpoint_save(argv[2], out, &err));
    return EXIT_SUCCESS;
}
