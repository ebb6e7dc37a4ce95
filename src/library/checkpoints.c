/* Files at the caller's own paths. */
#include "checkpoint/any_format.h"
#include "library/bridge.h"

struct fedavg_checkpoint *fedavg_read(const char *path, struct fedavg_error *error)
{
    struct error err;
    return hand_over(checkpoint_load(path, &err), &err, error);
}

bool fedavg_write(const char *path, const struct fedavg_checkpoint *checkpoint,
                  struct fedavg_error *error)
{
    struct error err;
    struct checkpoint *view = view_create(checkpoint->tensors, NULL, &err);
    bool written = view &&
                   (!checkpoint->metadata || take_metadata(view, checkpoint->metadata, &err)) &&
                   checkpoint_save(path, view, &err);
    checkpoint_destroy(view);
    return written || report_error(error, &err);
}
