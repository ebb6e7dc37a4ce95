/* A plot as SVG that stands by itself: it needs no style sheet, font file or script. */
#pragma once

#include <stdio.h>

#include "base/json.h"
#include "base/memory.h"

struct titles {
    const char *x, *y;
    const char *corner, *hidden; /* A small note, and a description that is not shown. */
    bool is_square;              /* Both axes go from 0 to 1, and the labels are in a key. */
    bool has_diagonal;
};

struct point {
    double x, y;
    double deviation; /* Half the height of the band around it. */
};

struct line {
    struct point *points;
    size_t count;
    size_t style;      /* Chooses the colour and the dashes. */
    const char *label; /* Written at its end. A line without one is drawn faintly. */
    bool has_marks;    /* At its points. */
};

/* Appends {name, svg} to the list. */
bool plot_append(json_t *list, const char *name, struct titles titles, const struct line *lines,
                 size_t count, struct error *err);

struct bar {
    size_t row; /* Counted downwards. */
    double from, to;
    const char *colour;
};

void plot_bars(FILE *out, struct titles titles, const struct bar *bars, size_t count);

const char *plot_colour(size_t index);
