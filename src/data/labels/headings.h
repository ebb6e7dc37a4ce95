/* What a column's heading suggests that it holds. */
#pragma once

#include <stdbool.h>

enum heading {
    HEADING_UNKNOWN,
    HEADING_LABEL,
    HEADING_CATEGORY, /* It gives the classes unless a diagnosis or the like stands beside it. */
    HEADING_LIKELY_LABEL,
    HEADING_PATIENT,
    HEADING_CASE, /* A group that lies within a patient. */
    HEADING_MAYBE_GROUP,
    HEADING_SPLIT,
    HEADING_SOURCE, /* Either a split, or where the image is from. */
    HEADING_IDLE
};

enum heading heading_of(const char *text);

/* As PtID and "NHS number" do, but also orchid. */
bool ends_like_an_id(const char *text);
