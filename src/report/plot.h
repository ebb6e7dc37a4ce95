/* Inline SVG: a framed plot, and marks in its coordinates. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

struct range {
    double low, high;
};

/* Drawing is done twice: once with no `out`, to find the ranges, and once for real. */
struct plot {
    FILE *out;
    const char *title, *x_label;
    struct range x, y;
    bool rows; /* The y axis counts workers, downwards. */
    bool in_line;
};

typedef void plot_drawer(struct plot *plot, const void *context);

/* Writes an open <figure>; add a legend, then end it. Writes nothing, and is false, if it is empty.
 */
bool plot_begin(FILE *out, struct plot plot, plot_drawer *draw, const void *context);
void plot_legend(FILE *out, const char *colour, const char *name);
void plot_end(FILE *out);

void plot_point(struct plot *plot, double x, double y, const char *colour, bool faint);
void plot_end_line(struct plot *plot);
void plot_bar(struct plot *plot, size_t row, double from, double to, const char *colour);

const char *plot_colour(size_t index);

/* Writes text so that it stays text. */
void html_text(FILE *out, const char *text);
