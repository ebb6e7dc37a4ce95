/* The optional parts of a scheme, each written once for every kind of trainer. */
#pragma once

#include "evaluate/evaluation.h"
#include "federation/allreduce.h"

struct plugin_context {
    const struct config *config;
    const struct trainer *trainer;
    const struct chain *chain;
    struct allreduce *allreduce;
    struct evaluation *evaluation;
    struct checkpoint *client_state; /* Private to an id, and saved after each round. */
    struct checkpoint *server_state; /* Its layout. */
    struct checkpoint *sums;         /* Sent with each update, to be added to the server state. */
    const json_t *members;           /* The updates of the round that is being closed. */
};

/* `self` is `size` zeroed bytes, and any function but the first may be NULL. */
struct plugin {
    size_t size;
    bool (*applies)(const struct config *config);
    /* Declares its tensors. Those of the server state travel with the global model. */
    bool (*prepare)(void *self, const struct plugin_context *, struct error *);
    void (*release)(void *self);
    bool (*begin_round)(void *self, const struct plugin_context *, struct local_round *,
                        struct error *);
    void (*before_step)(void *self, const struct local_round *);
    bool (*after_gradients)(void *self, struct local_round *, struct error *);
    bool (*after_step)(void *self, struct local_round *, struct error *);
    bool (*end_round)(const struct plugin_context *, const struct local_round *,
                      const struct checkpoint *trained, struct error *);
    /* Run by whoever has aggregated a round, before the result is committed. It may add to the
     * metadata and the server state, and must do the same whoever runs it. */
    bool (*on_aggregate)(const struct plugin_context *, struct global_model *candidate,
                         struct error *);
    bool needs_models; /* In memory, however large they are. */
};

extern const struct plugin scaffold_plugin, step_exchange_plugin, auto_freeze_plugin,
    early_stop_plugin, own_method_plugin, training_figures_plugin;
