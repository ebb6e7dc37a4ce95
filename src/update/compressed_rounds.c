#include "update/compressed_rounds.h"

#include "config/scheme.h"

static double upload_fraction(const struct config *config)
{
    return config->compression == COMPRESSION_TOPK ? config->topk_fraction : 1;
}

static bool is_int8(const struct config *config)
{
    return config->compression == COMPRESSION_INT8;
}

static bool is_topk(const struct config *config)
{
    return config->compression == COMPRESSION_TOPK;
}

static bool declare(const struct config *config, const struct checkpoint *plain,
                    struct checkpoint *encoded, struct checkpoint *client_state, struct error *err)
{
    return compression_declare(plain, upload_fraction(config), encoded, err) &&
           compression_declare_unsent(plain, client_state, err);
}

static bool encode(struct transform_call call, struct error *err)
{
    compression_pack(call.result, call.update->tensors, call.base, call.client_state);
    return check_not_diverged(call.result, err);
}

static bool decode(struct transform_call call, struct error *err)
{
    return compression_unpack(call.update->tensors, call.base, call.result, err);
}

static const struct transform int8 = {"int8", is_int8, declare, encode, decode},
                              topk = {"topk", is_topk, declare, encode, decode};

const struct transform *const transforms[] = {&int8, &topk, NULL};

/* It has as many entries as the updates together, so of a plain mean it loses only the rounding. */
struct checkpoint *change_create(const struct config *config, const struct checkpoint *model,
                                 struct error *err)
{
    const double fraction = upload_fraction(config) * (double)config_drawn_workers(config);
    struct checkpoint *change = checkpoint_create(err);
    if (change && compression_declare(model, fmin(fraction, 1), change, err) &&
        checkpoint_allocate(change, err))
        return change;
    checkpoint_destroy(change);
    return NULL;
}

bool change_make(struct checkpoint *change, struct checkpoint *model,
                 const struct checkpoint *parent, struct checkpoint *server_state,
                 struct error *err)
{
    compression_pack(change, model, parent, server_state);
    return compression_unpack(change, parent, model, err);
}
