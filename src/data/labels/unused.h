/* Files that were not read, but may hold labels, a split or patients. Each is refused until a key
 * or `ignore` decides. */
#pragma once

#include "data/labels/finder.h"
#include "data/labels/folder.h"

/* Whether it lies there for one image, as YOLO's 1.txt and Pascal VOC's 1.xml do for 1.jpg. */
bool is_sidecar(const struct data_file *file, const struct finder *finder);

/* By their content, once the tables have been applied. `main` has the training images. */
bool check_unused_files(const struct dataset_index *dataset, struct folder main,
                        const struct finder *finder, bool has_labels, struct error *err);

/* By their names, for a set of any format. */
bool check_unused_names(const struct dataset_index *dataset, struct error *err);

/* Appends the advice to list the file in `ignore`. Always false. */
bool fail_unless_ignored(const char *name, struct error *err);
