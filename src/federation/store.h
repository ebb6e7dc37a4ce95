/* Reading and writing a run's files. Nothing read is trusted, and nothing bad is deleted. */
#pragma once

#include "checkpoint/stored.h"
#include "federation/run.h"

enum load_result {
    LOAD_OK,
    LOAD_ABSENT, /* Not there, or at fault and now in quarantine. */
    LOAD_STALE,  /* It changed while it was read, and may well be there. */
    LOAD_FAILED,
};

/* Loads a file that must be of this run and round, finite, and laid out as `into`. An outline
 * is given only the metadata.*/
enum load_result store_load(const struct run *run, const char *name, int64_t round,
                            struct checkpoint *into, struct error *err);

/* The same for a file that another one names, and that no listing has shown yet. Of an outline,
 * only the header is read. */
enum load_result store_load_companion(const struct run *run, const char *name, int64_t round,
                                      struct checkpoint *into, struct error *err);

/* Both: a file, and its sidecar unless `sidecar` is empty. */
enum load_result store_load_pair(const struct run *run, const char *name, int64_t round,
                                 struct checkpoint *into, struct checkpoint *sidecar,
                                 struct error *err);

/* Like store_load(), but the data go to the visitor, who checks them. Without a function they go
 * unread. */
struct visitor {
    bool (*visit)(void *context, const struct checkpoint *file, struct error *err);
    void *context;
};

enum load_result store_visit(const struct run *run, const char *name, int64_t round,
                             struct checkpoint *into, struct visitor visitor, struct error *err);

/* A file that has been loaded once, and whose data are now needed. Starts as {0}, and ends with
 * stored_close(). */
struct reopened {
    struct stored stored;
    struct file_name name;
};

/* Both fail as ERROR_STALE if it is no longer that file. Confirm before trusting what was read. */
const struct checkpoint *store_reopen(const struct run *run, struct file_name name,
                                      const char *checksum, const struct checkpoint *layout,
                                      struct reopened *file, struct error *err);
bool store_confirm(const struct run *run, struct reopened *file, struct error *err);

/* Checks a whole file, and gives its metadata without any tensors; or NULL. */
enum load_result store_verify(const struct run *run, const char *name, struct checkpoint **header,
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

/* Records the run, the round in progress and its parent. */
bool store_label(const struct run *run, struct checkpoint *checkpoint, struct error *err);
bool store_follows_parent(const struct run *run, const struct checkpoint *checkpoint);
bool store_publish(struct run *run, const char *name, struct checkpoint *checkpoint, unsigned flags,
                   struct error *err);

/* Replaces a file that no other member needs, in private_dir if there is one. */
bool store_keep(struct run *run, const char *name, struct checkpoint *checkpoint, unsigned flags,
                struct error *err);

/* Publishes `sidecar`, unless it is NULL or empty, and points `owner` at it under `key`. */
bool store_publish_companion(struct run *run, struct checkpoint *owner, const char *key,
                             struct checkpoint *sidecar, struct error *err);

/* Adds the run's name to the record. */
bool store_publish_record(const struct run *run, const char *name, json_t *record, unsigned flags,
                          struct error *err);

#define PARENT_HASH_KEY "parent_hash"

/* A cryptographic one, which the checksum is not. It leaves out the metadata, and so the run. */
bool hash_tensors(const struct checkpoint *model, struct hex *hash, struct error *err);
