/* Weights that may have been saved by another program: of any float type, under a wrapper's prefix,
 * or with timm's names. */
#pragma once

#include "train/description.h"

/* For weights that may have been trained on other classes. */
struct new_head {
    const json_t *classes, *their_classes; /* Theirs are NULL if they are not recorded. */

    /* What was done with their head. */
    enum { HEAD_COPIED, HEAD_PASSED_OVER, HEAD_MATCHED } outcome;
    json_t *their_rows; /* By class name. Release with json_decref(), even after a failure. */
};

/* Copies them into a state dict of this layout. If `head` is not NULL, a head for other classes
 * gives the rows of those that it shares with ours. Without names to go by, one of another size is
 * passed over. */
bool foreign_weights_take(struct checkpoint *ours, const struct checkpoint *theirs,
                          const struct layout *layout, const struct description *description,
                          struct new_head *head, struct error *err);

/* The same for a file that must fit as it is, into the layout's own state dict. */
bool foreign_weights_load(const char *path, const struct layout *layout,
                          const struct description *description, struct error *err);
