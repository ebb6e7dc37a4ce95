/* Reading and writing a run's files. Nothing read is trusted, and nothing bad is deleted. */
#pragma once

#include "checkpoint/stored.h"
#include "run/run_file.h"

enum load_result {
    LOAD_OK,
    LOAD_ABSENT, /* Not there, or at fault and now in quarantine. */
    LOAD_STALE,  /* It changed while it was read, and may well be there. */
    LOAD_FAILED,
};

/* Opens a file that must be of this run and round, and gives its header, or NULL. */
enum load_result store_open(const struct run *run, const char *name, int64_t round,
                            struct checkpoint **file, struct error *err);

/* Holds it against a layout, and gives it that one's roles. */
bool store_fits(const struct run *run, struct checkpoint *file, const struct checkpoint *layout,
                struct error *err);

/* Checks it after its data have been used, and before they are trusted. Unless it `is_usable`,
 * `err` says why; but a wrong checksum is the cause to name. */
enum load_result store_conclude(const struct run *run, const char *name,
                                const struct checkpoint *file, bool is_usable, struct error *err);

/* All three, for a file that must be finite and laid out as `into`. An outline keeps the file open,
 * and is read from that. */
enum load_result store_load(const struct run *run, const char *name, int64_t round,
                            struct checkpoint *into, struct error *err);

/* The same for a file that `owner` names under `key`, and that no listing has shown yet. */
enum load_result store_load_sidecar(const struct run *run, const struct checkpoint *owner,
                                    const char *key, int64_t round, struct checkpoint *into,
                                    struct error *err);

/* And for one without which its owner, in the file `name`, is useless. `into` may be empty. */
enum load_result store_require_sidecar(const struct run *run, const char *name,
                                       const struct checkpoint *owner, const char *key,
                                       int64_t round, struct checkpoint *into, struct error *err);

/* Likewise, in whatever layout it has; or NULL if there is none. The first model's goes by round 0.
 */
enum load_result store_load_method_state(const struct run *run, const char *name,
                                         const struct checkpoint *model, int64_t round,
                                         struct checkpoint **state, struct error *err);

/* Checks a whole file of any round, and gives it open; or NULL. */
enum load_result store_verify(const struct run *run, const char *name, struct checkpoint **file,
                              struct error *err);

/* Gives a JSON file, or NULL. */
enum load_result store_load_record(const struct run *run, const char *name, json_t **record,
                                   struct error *err);

/* What a failed read comes to. If `err` blames the file, it is quarantined and `event` is emitted.
 */
enum load_result store_handle_failure(const struct run *run, const char *name,
                                      enum event_type event, struct error *err);

/* Whether a file's header has this value. False if it cannot be read. */
bool store_header_has(const struct run *run, const char *name, const char *key, const char *value);

/* Whether the directory still holds the very model that the round began from. */
static inline bool store_has_parent(const struct run *run)
{
    return store_header_has(run, run_model_name(run, run->round - 1).text, CHECKSUM_KEY,
                            run->parent);
}

/* Records the run and a round. */
bool store_label_round(const struct run *run, struct checkpoint *checkpoint, int64_t round,
                       struct error *err);

/* The same for the round in progress, with its parent. */
bool store_label(const struct run *run, struct checkpoint *checkpoint, struct error *err);
bool store_follows_parent(const struct run *run, const struct checkpoint *checkpoint);
bool store_publish(struct run *run, const char *name, struct checkpoint *checkpoint, unsigned flags,
                   struct error *err);

/* Replaces a file that no other member needs, in private_dir if there is one. */
bool store_keep(struct run *run, const char *name, struct checkpoint *checkpoint, unsigned flags,
                struct error *err);

/* Publishes `sidecar`, unless it is NULL or empty, and points `owner` at it under `key`. */
bool store_publish_sidecar(struct run *run, struct checkpoint *owner, const char *key,
                           struct checkpoint *sidecar, struct error *err);

/* Both add the run's name to the record. The second takes it over, and NULL is a lack of memory. */
bool store_publish_record(const struct run *run, const char *name, json_t *record, unsigned flags,
                          struct error *err);
bool store_publish_new(const struct run *run, const char *name, json_t *record, unsigned flags,
                       struct error *err);

#define PARENT_HASH_KEY "parent_hash"

/* A cryptographic one, which the checksum is not. It leaves out the metadata, and so the run. */
bool hash_tensors(const struct checkpoint *model, struct hex *hash, struct error *err);

/* The same for a model that a round is to begin from, if the run names its parents so. */
enum load_result store_hash_parent(const struct run *run, const struct checkpoint *model,
                                   struct hex *hash, struct error *err);
