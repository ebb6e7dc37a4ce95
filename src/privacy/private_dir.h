/* private_dir: what never leaves a site. fedavg-privacy(7) lists its files. */
#pragma once

#include "privacy/secret.h"
#include "storage/file.h"

#define KEY_FILE "secret_key"
#define LEDGER_FOLDER "ledger"
#define LEDGER_SIGN LEDGER_FOLDER "/begun"

/* A folder there. It must not move once it is set up. */
struct private_folder {
    struct storage storage;
    char path[PATH_MAX];
};

struct private_dir {
    struct private_folder root;
    struct secret key;
    int lock;
    bool is_locked;
};

/* Under $XDG_STATE_HOME. Release with free(). */
char *private_dir_default(struct error *err);

/* Makes the folder and the key on first use. It is reached as `beside` is. Close whether this
 * succeeds or not; that also accepts one that is all zeros. */
bool private_dir_open(struct private_dir *self, const char *path, const struct storage *beside,
                      bool needs_key, struct error *err);
void private_dir_close(struct private_dir *self);

/* Only to be read: nothing is made, and there is no key. */
void private_folder_at(struct private_folder *folder, const char *path,
                       const struct storage *beside);

/* The folder for one run's state and records, which need not exist. */
bool private_folder_of_run(struct private_folder *folder, const struct private_folder *root,
                           const char *run, struct error *err);

/* The same from the private_dir's path, only to be read. False if it has none for that run. */
bool private_folder_find(struct private_folder *folder, const char *private_dir, const char *run,
                         const struct storage *beside);
bool private_folder_make(struct private_folder *folder, struct error *err);

/* Until it is closed, nobody else serves these ids with it, nor takes part in another run. */
bool private_dir_lock(struct private_dir *self, const char *run, int64_t first_id, int64_t last_id,
                      struct error *err);
