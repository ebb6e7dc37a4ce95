/* The class in an image's file name. Each reading goes by that one name, and is empty if it finds
 * none. */
#pragma once

#include "base/text.h"
#include "data/dataset_index.h"

/* class_from: first_word. sea_lion_01.jpg is a sea, and cat.1.jpg a cat. */
struct span class_by_first_word(const char *name);

/* class_from: name. All but the trailing number: stage_1_007.jpg is a stage_1. */
struct span class_by_whole_name(const char *name);

/* class_from: auto. The words before the first later one with a digit, and never the last:
 * sea_lion_01.jpg is a sea_lion, and cat_2020_05.jpg a cat. What a camera calls its files is none.
 */
struct span class_by_usual_name(const char *name);

/* Whether all of these files have a usual class, and not all the same. */
bool names_give_classes(const struct data_file *first, const struct data_file *end);

/* Fails, and shows the readings, if these names of files could well be meant otherwise than usual.
 */
bool check_names_are_plain(const char *const *names, size_t count, struct error *err);
