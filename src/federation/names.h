/* The names in a shared directory. In a pattern, each '#' stands for a number. */
#pragma once

#include <stdint.h>

#include "checkpoint/checkpoint.h"
#include "fs/file.h"

#define RUN_FILE "run.json"
#define INITIAL_FILE "model_init.safetensors"
#define FINAL_FILE "model_final.safetensors"
#define BEST_FILE "model_best.safetensors"
#define FINAL_METRICS_FILE "metrics_final.json"
#define COMBINED_PATTERN "model_combined_#.safetensors"  /* round */
#define UPDATE_PATTERN "model_#_#.safetensors"           /* id, round */
#define METRICS_PATTERN "metrics_#.json"                 /* round */
#define OWN_FINAL_PATTERN "model_#_final.safetensors"    /* id */
#define OWN_FINAL_METRICS_PATTERN "metrics_#_final.json" /* id */

#define RECORDS_FOLDER "workers"
#define RECORDS_PATTERN "#.jsonl"            /* id */
#define STEP_RECORDS_PATTERN "#.steps.jsonl" /* id */

#define STATE_FOLDER "state"
#define PRIVATE_PATTERN "worker_#_#.safetensors"      /* id, round */
#define COMPANION_PATTERN "companion_#_#.safetensors" /* round, checksum */
#define SITE_PATTERN "site_#.json"                    /* id */
#define ROLL_CALL_FILE STATE_FOLDER "/roll_call.json"
#define DATA_FILE STATE_FOLDER "/data.json"

#define HEARTBEAT_FOLDER "heartbeats"
#define HEARTBEAT_PATTERN "#.json" /* id */
#define CLAIM_PATTERN "#.claim#"   /* id, generation */

#define STEPS_FOLDER "steps"
#define MESSAGE_PATTERN "#_#_#_#.safetensors" /* round, attempt, sequence, id */

#define REJECTED_FOLDER "rejected"

struct file_name {
    char text[320];
};

enum { MAX_NAME_NUMBERS = 4 };

struct file_name file_name_from(const char *pattern, const int64_t numbers[MAX_NAME_NUMBERS]);

#define file_name(pattern, ...) \
    file_name_from(pattern, (const int64_t[MAX_NAME_NUMBERS]){__VA_ARGS__})

struct file_name file_name_in(const char *folder, const char *name);

/* The model that ends a round; round -1 is the initial one. */
struct file_name combined_name(int64_t round);

/* The tensors that travel beside a model of that round. */
struct file_name companion_name(const struct checkpoint *owner, int64_t round);
