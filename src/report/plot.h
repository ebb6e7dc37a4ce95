/* A plot as SVG that stands by itself: it needs no style sheet, font file or script. */
#pragma once

#include <stdio.h>

#include "base/memory.h"

struct titles {
    const char *x, *y;
    const char *corner, *hidden; /* A small note, and a description that is not shown. */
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
};

void plot_lines(FILE *out, struct titles titles, const struct line *lines, size_t count);

struct bar {
    size_t row; /* Counted downwards. */
    double from, to;
    const char *colour;
};

void plot_bars(FILE *out, struct titles titles, const struct bar *bars, size_t count);

const char *plot_colour(size_t index);
