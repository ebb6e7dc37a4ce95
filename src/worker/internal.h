/* What the parts of a worker share. */
#pragma once

#include <inttypes.h>

#include "base/terminal.h"
#include "data/partition.h"
#include "federation/federation.h"
#include "train/description.h"
#include "train/loss.h"
#include "train/optimizer.h"
#include "train/tensors.h"
#include "worker/timetable.h"
#include "worker/worker.h"

/* This process's share of the data. */
struct site {
    struct dataset_index *dataset;
    struct partitions partitions;
    struct images images; /* The validation images, then each id's. */
    size_t largest;       /* The most images that any worker of the run has. */
};

/* One id's training in one round. */
struct lesson {
    int64_t id, round;
    struct images images;
    size_t step;      /* The one in progress. */
    double rate;      /* Its learning rate. */
    double rate_sum;  /* Over the round so far. */
    bool interrupted; /* Another worker needs the round to begin again. */
    struct metrics metrics;
    double started, forward_seconds, backward_seconds, optimizer_seconds;
};

enum { MAX_PLUGINS = 5 };

struct attached {
    const struct plugin *plugin;
    void *self;
};

struct worker {
    const struct config *config;
    struct id_range ids;
    const volatile sig_atomic_t *stop;
    struct directory *directory;
    struct federation_options options;
    struct federation *federation;
    struct site site;

    struct description description;
    struct cpu cpu;
    struct network *network;
    struct optimizer *optimizer;
    size_t frozen_by_config;
    struct checkpoint *update, *increment;

    /* What an id keeps to itself between rounds, and whose it is at present. */
    struct checkpoint *kept;
    int64_t kept_id, kept_round;

    struct attached plugins[MAX_PLUGINS];
    size_t plugin_count;

    json_t *records; /* This round's, written once it has ended. */
    struct federation_totals counted;
    double shown_at, charged_at, threads_chosen_at;
    double scoring_seconds; /* Since the last record. */
    bool log_failed;
};

/* Where a plugin declares its tensors. */
struct declarations {
    struct checkpoint *kept;      /* Private to an id, and saved after each round. */
    struct checkpoint *state;     /* Shared, and travelling with the global model. */
    struct checkpoint *increment; /* Sent with each update, to be added to the state. */
};

/* An optional part of training. `self` is `size` zeroed bytes, and any function may be NULL. */
struct plugin {
    size_t size;
    bool (*applies)(const struct config *config);
    bool (*prepare)(void *self, struct worker *worker, struct declarations declare,
                    struct error *err);
    void (*release)(void *self);
    void (*begin)(void *self, struct worker *worker, const struct lesson *lesson);
    bool (*after_backward)(void *self, struct worker *worker, struct lesson *lesson,
                           struct error *err);
    bool (*after_step)(void *self, struct worker *worker, struct lesson *lesson, struct error *err);
    /* After the update has been exported. */
    void (*end)(void *self, struct worker *worker, const struct lesson *lesson);
    /* Run by whoever closes a round, before its model is published. */
    bool (*annotate)(void *self, struct worker *worker, struct checkpoint *combined,
                     struct checkpoint *state, struct error *err);
};

extern const struct plugin fedprox_plugin, scaffold_plugin, step_exchange_plugin,
    auto_freeze_plugin, early_stop_plugin;

#define FOR_EACH_PLUGIN(each, worker)                       \
    for (const struct attached *(each) = (worker)->plugins; \
         (each) < (worker)->plugins + (worker)->plugin_count; (each)++)

#define FROZEN_KEY "frozen_blocks"
#define STOPPED_KEY "stopped"

/* site.c */
bool site_scan(struct worker *worker, struct error *err);
bool site_agree(struct worker *worker, struct error *err); /* On the data, or on the classes. */
bool site_load(struct worker *worker, struct error *err);
void site_release(struct site *site);
struct images site_validation(const struct worker *worker);
struct images site_training(const struct worker *worker, int64_t id);

/* The images that an id goes through in an epoch: its own, or as many as the largest has. */
size_t site_epoch_length(const struct worker *worker, int64_t id);
struct timetable site_timetable(const struct worker *worker, int64_t id);

bool ends_epoch(const struct worker *worker, int64_t round);

/* setup.c */
size_t frozen_blocks(const struct worker *worker); /* In the current round. */
bool setup_model(struct worker *worker, struct error *err);
bool setup_initial_weights(struct worker *worker, bool announce, struct error *err);
bool setup_training(struct worker *worker, struct checkpoint **state, struct error *err);
bool choose_threads(struct worker *worker, struct error *err);
void release_model(struct worker *worker);

/* introduction.c */
void introduce(struct worker *worker);

/* kept.c */
bool kept_declare(struct worker *worker, struct error *err);
bool kept_restore(struct worker *worker, int64_t id, struct error *err);
bool kept_save(struct worker *worker, int64_t id, struct error *err);

/* lesson.c: leaves the result in worker->update, unless lesson->interrupted. */
bool lesson_run(struct worker *worker, struct lesson *lesson, struct error *err);

/* review.c */
json_t *review_network(struct worker *worker, struct error *err); /* On the validation images. */
bool review_combined(struct worker *worker, struct error *err);   /* Also keeps the best model. */
json_t *review_final(struct worker *worker, struct error *err);

/* journal.c */
PRINTF_LIKE(3, 4) void journal(struct worker *worker, enum tone tone, const char *format, ...);
void journal_quietly(struct worker *worker, const char *text); /* To the log alone. */
void journal_progress(struct worker *worker, const struct lesson *lesson, size_t steps_done,
                      double seconds);
void journal_step(struct worker *worker, const struct lesson *lesson, struct metrics batch,
                  const json_t *validation);
void journal_lesson(struct worker *worker, const struct lesson *lesson, const json_t *validation);
void journal_round_end(struct worker *worker);
