#include "report/plot.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

enum { WIDTH = 460, HEIGHT = 250, LEFT = 52, RIGHT = 14, TOP = 10, BOTTOM = 38 };

const char *plot_colour(size_t index)
{
    static const char *const colours[] = {"#2563eb", "#ea580c", "#16a34a", "#9333ea", "#db2777",
                                          "#0891b2", "#ca8a04", "#64748b", "#7f1d1d", "#84cc16"};
    return colours[index % COUNT_OF(colours)];
}

void html_text(FILE *out, const char *text)
{
    for (size_t length; *text; text += max_size(length, 1)) {
        length = utf8_length(text);
        if (strchr("<>&\"'", *text))
            fprintf(out, "&#%d;", *text);
        else if (length == 0 || (unsigned char)*text < ' ')
            fputc('?', out);
        else
            fwrite(text, 1, length, out);
    }
}

static void include(struct range *range, double value)
{
    *range = (struct range){fmin(range->low, value), fmax(range->high, value)};
}

static double x_of(const struct plot *plot, double x)
{
    return LEFT + (x - plot->x.low) / (plot->x.high - plot->x.low) * (WIDTH - LEFT - RIGHT);
}

static double y_of(const struct plot *plot, double y)
{
    double fraction = (y - plot->y.low) / (plot->y.high - plot->y.low);
    return TOP + (plot->rows ? fraction : 1 - fraction) * (HEIGHT - TOP - BOTTOM);
}

void plot_point(struct plot *plot, double x, double y, const char *colour, bool faint)
{
    if (!plot->out) {
        include(&plot->x, x);
        include(&plot->y, y);
        return;
    }
    /* The first point is given twice, so that a line of one point still shows as a dot. */
    if (!plot->in_line)
        fprintf(plot->out, "<polyline class=\"%s\" stroke=\"%s\" points=\"%.1f,%.1f",
                faint ? "faint" : "bold", colour, x_of(plot, x), y_of(plot, y));
    fprintf(plot->out, " %.1f,%.1f", x_of(plot, x), y_of(plot, y));
    plot->in_line = true;
}

void plot_end_line(struct plot *plot)
{
    if (plot->in_line)
        fputs("\"/>\n", plot->out);
    plot->in_line = false;
}

void plot_bar(struct plot *plot, size_t row, double from, double to, const char *colour)
{
    const double top = (double)row - 0.4, bottom = (double)row + 0.4;
    if (!plot->out) {
        plot_point(plot, from, top - 0.1, colour, false);
        plot_point(plot, to, bottom + 0.1, colour, false);
    } else if (x_of(plot, to) - x_of(plot, from) >= 0.005) {
        fprintf(plot->out,
                "<rect x=\"%.2f\" y=\"%.2f\" width=\"%.2f\" height=\"%.2f\" fill=\"%s\"/>\n",
                x_of(plot, from), y_of(plot, top), x_of(plot, to) - x_of(plot, from),
                y_of(plot, bottom) - y_of(plot, top), colour);
    }
}

/* One, two or five times a power of ten, for about five ticks. */
static double tick_step(struct range range)
{
    const double rough = (range.high - range.low) / 5, power = pow(10, floor(log10(rough)));
    if (rough > 3.5 * power)
        return power * (rough > 7.5 * power ? 10 : 5);
    return power * (rough > 1.5 * power ? 2 : 1);
}

static void draw_ticks(const struct plot *plot, bool upright)
{
    const struct range range = upright ? plot->y : plot->x;
    const double step = fmax(tick_step(range), upright && plot->rows ? 1 : 0),
                 first = ceil(range.low / step);
    for (int i = 0; i < 12 && (first + i) * step <= range.high + step * 1e-9; i++) {
        const double value = (first + i) * step + 0.0;
        if (!upright)
            fprintf(plot->out, "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%g</text>",
                    x_of(plot, value), HEIGHT - BOTTOM + 15, value);
        else
            fprintf(
                plot->out,
                "<path d=\"M%d %.1fH%d\"/><text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%g</text>",
                LEFT, y_of(plot, value), plot->rows ? LEFT : WIDTH - RIGHT, LEFT - 6,
                y_of(plot, value) + 4, value);
    }
}

static void widen(struct range *range)
{
    if (range->high - range->low <= 1e-6 * fabs(range->high))
        *range = (struct range){range->low - fmax(1, fabs(range->low) / 10),
                                range->high + fmax(1, fabs(range->low) / 10)};
}

bool plot_begin(FILE *out, struct plot plot, plot_drawer *draw, const void *context)
{
    plot.x = (struct range){0, -INFINITY};
    plot.y = (struct range){INFINITY, -INFINITY};
    draw(&plot, context);
    if (!isfinite(plot.x.high - plot.x.low) || !isfinite(plot.y.high - plot.y.low))
        return false;
    widen(&plot.x);
    widen(&plot.y);
    if (!plot.rows) {
        const double step = tick_step(plot.y);
        plot.y = (struct range){floor(plot.y.low / step) * step, ceil(plot.y.high / step) * step};
    }
    plot.out = out;
    fputs("<figure><h3>", out);
    html_text(out, plot.title);
    fprintf(out, "</h3><svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"", WIDTH, HEIGHT);
    html_text(out, plot.title);
    fputs("\">\n", out);
    draw_ticks(&plot, true);
    draw_ticks(&plot, false);
    fprintf(out, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">%s</text>\n",
            (LEFT + WIDTH - RIGHT) / 2, HEIGHT - 4, plot.x_label);
    draw(&plot, context);
    fputs("</svg><figcaption>", out);
    return true;
}

void plot_legend(FILE *out, const char *colour, const char *name)
{
    fprintf(out, "<span><i style=\"background:%s\"></i>", colour);
    html_text(out, name);
    fputs("</span> ", out);
}

void plot_end(FILE *out)
{
    fputs("</figcaption></figure>\n", out);
}
