/* A simulated world: processes that take turns, one clock, and a shared disk that misbehaves. */
#pragma once

#include <ucontext.h>

#include "base/memory.h"
#include "base/random.h"
#include "participant/participant.h"

enum { MAX_PROCESSES = 5, MAX_ENTRIES = 1024, MAX_HANDLES = 64 };

/* Ways to break the protocol from underneath, to show that the simulation notices. */
enum sabotage {
    SABOTAGE_NONE,
    SABOTAGE_LINK_REPLACES, /* Publishing has no single winner. */
    SABOTAGE_NO_FILE_SYNC,
    SABOTAGE_NO_FOLDER_SYNC,
    SABOTAGE_LEDGER_LOST, /* At each restart, with the sign that would give that away. */
};

/* One in so many calls meets each fault; 0 for never. */
struct faults {
    size_t crash, power_cut, pause, stale_handle, full_disk, false_failure;
    int64_t listing_lag_ms;
    size_t deception; /* The directory changes whom it shows what, or removes a file. */
};

struct inode {
    struct bytes data;
    size_t references;
    bool synced, write_lost;
};

/* A name. Until its folder is synced, a power cut takes it back to `durable`. */
struct entry {
    char name[120];
    struct inode *inode, *durable;
    int64_t changed_ms;
    const struct process *author;
};

struct process {
    struct storage storage; /* Its connection is this process. */
    struct world *world;
    int id;
    struct sim_task {
        ucontext_t context;
        void *stack;
        int64_t wakes_ms;
        bool running;
    } main, heart;
    struct participant *participant;
    volatile sig_atomic_t dead; /* Its calls fail without effect while it unwinds. */
    int64_t frozen_until_ms;

    /* Under deception: which copy of the lists of secure aggregation it is shown, and whose files,
     * from which stage on, it is not. */
    size_t view;
    bool is_hidden[MAX_PROCESSES];
    size_t hidden_from;
};

struct world {
    struct random random;
    struct faults faults;
    enum sabotage sabotage;
    bool lacks_links;         /* As on exFAT, and some FUSE and SMB mounts. */
    bool links_within_folder; /* As on BeeGFS before 7.4. */
    int64_t now_ms;
    size_t calls, crash_at_call;
    struct process processes[MAX_PROCESSES];
    size_t process_count;
    struct sim_task *current;
    ucontext_t scheduler;
    struct entry entries[MAX_ENTRIES];
    size_t entry_count;
    struct inode *handles[MAX_HANDLES];
    size_t power_cuts;
    /* Sees whatever a process tries to publish in the shared directory. May be NULL. */
    void (*observe)(struct process *process, const char *name, struct bytes content);
    volatile bool is_allocating; /* For the disk, and not for a process. Read inside calloc(). */
};

extern const struct system_calls simulated_calls;
#define SHARED_PATH "shared"

static inline bool world_chance(struct world *world, size_t one_in)
{
    return one_in > 0 && random_below(&world->random, one_in) == 0;
}

/* Lets other processes run for this long. */
void world_sleep(struct process *process, int64_t milliseconds);

/* Runs until no task is left, or until the deadline. Returns whether all have ended. */
bool world_run(struct world *world, int64_t deadline_ms);

/* Starts a task of the process, which runs until `body` returns. */
void world_spawn(struct process *process, struct sim_task *task,
                 void (*body)(struct process *process));

/* A name that is not shared begins with its process's id and a colon. */
void disk_remove(struct world *world, const char *prefix);
const struct bytes *disk_content(struct world *world, const char *name); /* NULL if absent. */

void disk_power_cut(struct world *world);
void disk_release(struct world *world);
