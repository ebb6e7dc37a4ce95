/* The names in a shared directory. In a pattern, each '#' stands for a number. */
#pragma once

#include <stdint.h>

#include "checkpoint/checkpoint.h"
#include "storage/file.h"

#define RUN_FILE "run.json"
#define INITIAL_FILE "model_init.safetensors"
#define FINAL_FILE "model_final.safetensors"
#define BEST_FILE "model_best.safetensors"
#define FINAL_METRICS_FILE "metrics_final.json"
#define GLOBAL_PATTERN "model_combined_#.safetensors"    /* round */
#define UPDATE_PATTERN "model_#_#.safetensors"           /* id, round */
#define METRICS_PATTERN "metrics_#.json"                 /* round */
#define OWN_FINAL_PATTERN "model_#_final.safetensors"    /* id */
#define OWN_BEST_PATTERN "model_#_best.safetensors"      /* id */
#define OWN_FINAL_METRICS_PATTERN "metrics_#_final.json" /* id */
#define CROSS_SITE_PATTERN "metrics_#_cross_site.json"   /* id */

/* Each of these is, or holds, the directory of a run that only sums. */
#define SUMS_FOLDER "sums"
#define STATISTICS_FOLDER "statistics"
#define STATISTICS_FILE "statistics.json"

#define LOG_FILE "log.txt"
#define RECORDS_FOLDER "workers"
#define RECORDS_PATTERN "#.jsonl"            /* id */
#define STEP_RECORDS_PATTERN "#.steps.jsonl" /* id */
#define LEADING_PATTERN "#.leading.ndjson"   /* id */

#define STATE_FOLDER "state"
#define CLIENT_STATE_PATTERN "worker_#_#.safetensors" /* id, round */
#define SIDECAR_PATTERN "companion_#_#.safetensors"   /* round, checksum */
#define SITE_PATTERN "site_#.json"                    /* id */
#define SCORES_PATTERN "scores_#_#.json"              /* the final model's checksum, id */
#define ADDEND_PATTERN "sum_#_#.safetensors"          /* the sum's number, id */
#define TOTAL_PATTERN "sum_#.safetensors"
#define RENDEZVOUS_FILE STATE_FOLDER "/roll_call.json"
#define DATA_FILE STATE_FOLDER "/data.json"
#define SENT_PATTERN "sent_#.json"           /* id */
#define WITNESS_PATTERN "first_model_#.json" /* id */
#define SIMULATION_FILE STATE_FOLDER "/simulation.safetensors"
#define ROSTER_FILE STATE_FOLDER "/roster.txt"

/* These two follow the name of a stage, and an underscore. */
#define MASKS_FOLDER "masks"
#define SAID_PATTERN "#_#_#_#.*"  /* round, its parent's checksum, attempt, id */
#define LIST_PATTERN "#_#_#.json" /* round, its parent's checksum, attempt */

#define HEARTBEAT_FOLDER "heartbeats"
#define HEARTBEAT_PATTERN "#.json" /* id */
#define CLAIM_PATTERN "#.claim#"   /* id, generation */

#define STEPS_FOLDER "steps"
#define MESSAGE_PATTERN "#_#_#_#.safetensors" /* round, attempt, sequence, id */

#define REJECTED_FOLDER "rejected"

/* In a model's metadata: the checksums of its sidecar, and of its compressed change. */
#define SIDECAR_KEY "companion"
#define CHANGE_KEY "compressed_change"
#define METHOD_STATE_KEY "method_state" /* And of the state of a user's method. */

struct file_name {
    char text[320];
};

enum { MAX_NAME_NUMBERS = 4 };

struct file_name file_name_from(const char *pattern, const int64_t numbers[MAX_NAME_NUMBERS]);

#define file_name(pattern, ...) \
    file_name_from(pattern, (const int64_t[MAX_NAME_NUMBERS]){__VA_ARGS__})

struct file_name file_name_in(const char *folder, const char *name);

/* `owner` is the id that trains alone, or -1. The model of round -1 is the initial one. */
struct file_name global_model_name(int64_t owner, int64_t round);
struct file_name final_model_name(int64_t owner);
struct file_name final_metrics_name(int64_t owner);

#define heartbeat_name(id) file_name(HEARTBEAT_FOLDER "/" HEARTBEAT_PATTERN, id)
#define site_name(id) file_name(STATE_FOLDER "/" SITE_PATTERN, id)

/* Whose signature a file needs: an id, ANY_MEMBER or NOT_SIGNED. */
int64_t author_of_file(const char *name);

/* The tensors that travel beside a model of that round. */
struct file_name sidecar_name_by(const struct checkpoint *owner, const char *key, int64_t round);

#define sidecar_name(owner, round) sidecar_name_by(owner, SIDECAR_KEY, round)
