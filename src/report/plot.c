#include "report/plot.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "report/cells.h"
#include "report/markup.h"

enum { LEFT = 58, TOP = 20, BOTTOM = 42, WIDTH = 340, HEIGHT = 210, SIDE = 270, MARGIN = 16 };
enum { LABEL_HEIGHT = 14, LEADER = 16, SAMPLE = 22, LONGEST_LABEL = 56, MAX_LABELS = 64 };

struct range {
    double low, high;
};

struct frame {
    FILE *out;
    struct range x, y;
    int width;            /* Of the area inside the axes... */
    double height, right; /* ...and of the margin beside it. */
    bool has_rows, is_square;
};

/* Okabe and Ito's, which colour-blind readers can tell apart; then some more. */
const char *plot_colour(size_t index)
{
    static const char *const colours[] = {"#0072b2", "#d55e00", "#009e73", "#555555", "#cc79a7",
                                          "#e69f00", "#56b4e9", "#7b3294", "#8c510a", "#9aad1f"};
    return colours[index % COUNT_OF(colours)];
}

/* For print without colour. */
static const char *dashes(size_t index)
{
    static const char *const patterns[] = {"none", "7 3", "2 2.5", "9 3 2 3"};
    return patterns[index % COUNT_OF(patterns)];
}

static void include(struct range *range, double value)
{
    *range = (struct range){fmin(range->low, value), fmax(range->high, value)};
}

static double x_of(const struct frame *frame, double x)
{
    return LEFT + (x - frame->x.low) / (frame->x.high - frame->x.low) * frame->width;
}

static double y_of(const struct frame *frame, double y)
{
    const double fraction = (y - frame->y.low) / (frame->y.high - frame->y.low);
    return TOP + (frame->has_rows ? fraction : 1 - fraction) * frame->height;
}

/* One, two or five times a power of ten, for about five ticks. */
static double tick_step(struct range range)
{
    const double rough = (range.high - range.low) / 5, power = pow(10, floor(log10(rough)));
    if (rough > 3.5 * power)
        return power * (rough > 7.5 * power ? 10 : 5);
    return power * (rough > 1.5 * power ? 2 : 1);
}

static void draw_ticks(const struct frame *frame, bool upright)
{
    const struct range range = upright ? frame->y : frame->x;
    const bool counts =
        upright ? frame->has_rows : !frame->has_rows && !frame->is_square && range.high >= 1;
    const double step = fmax(tick_step(range), counts ? 1 : 0), first = ceil(range.low / step),
                 bottom = TOP + frame->height;
    for (int i = 0; i < 12 && (first + i) * step <= range.high + step * 1e-9; i++) {
        const double value = (first + i) * step + 0.0, x = x_of(frame, value),
                     y = y_of(frame, value);
        if (upright)
            fprintf(frame->out,
                    "<path d=\"M%d %.1fh%d\" stroke=\"#e5e5e5\"/><text x=\"%d\" y=\"%.1f\" "
                    "text-anchor=\"end\">%g</text>\n",
                    LEFT, y, frame->has_rows ? 0 : frame->width, LEFT - 6, y + 4, value);
        else
            fprintf(frame->out,
                    "<path d=\"M%.1f %.1fv4\" stroke=\"#333\"/><text x=\"%.1f\" y=\"%.1f\" "
                    "text-anchor=\"middle\">%g</text>\n",
                    x, bottom, x, bottom + 17, value);
    }
}

static void widen(struct range *range)
{
    const double room = fmax(1, fabs(range->low) / 10);
    if (range->high - range->low <= 1e-6 * fabs(range->high))
        *range = (struct range){range->low >= 0 ? fmax(range->low - room, 0) : range->low - room,
                                range->high + room};
}

static void begin(const struct frame *frame, struct titles titles)
{
    FILE *out = frame->out;
    const double width = LEFT + frame->width + frame->right, height = TOP + frame->height + BOTTOM;
    fprintf(out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%.0f\" height=\"%.0f\" viewBox=\"0 "
            "0 %.0f %.0f\" "
            "role=\"img\" font-family=\"Helvetica, Arial, sans-serif\" font-size=\"12\" "
            "fill=\"#222\"><title>",
            width, height, width, height);
    html_text(out, titles.y);
    fputs("</title><desc>", out);
    html_text(out, titles.hidden);
    fprintf(out,
            "</desc>\n<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n"
            "<text x=\"%d\" y=\"%d\" font-size=\"10\" fill=\"#666\">",
            LEFT, TOP - 7);
    html_text(out, titles.corner);
    fputs("</text>\n", out);
    draw_ticks(frame, true);
    draw_ticks(frame, false);
    fprintf(out, "<path d=\"M%d %dv%.1fh%d\" fill=\"none\" stroke=\"#333\"/>\n", LEFT, TOP,
            frame->height, frame->width);
    fprintf(out, "<text x=\"%d\" y=\"%.1f\" text-anchor=\"middle\">", LEFT + frame->width / 2,
            height - 6);
    html_text(out, titles.x);
    fprintf(out,
            "</text><text transform=\"translate(13 %.1f) rotate(-90)\" text-anchor=\"middle\">",
            TOP + frame->height / 2);
    html_text(out, titles.y);
    fputs("</text>\n", out);
}

/* `side` is 1 or -1 for an edge of the band, whose lower one runs backwards; 0 for the line. */
static void write_points(const struct frame *frame, const struct line *line, int side)
{
    for (size_t i = 0; i < line->count; i++) {
        const struct point point = line->points[side < 0 ? line->count - 1 - i : i];
        fprintf(frame->out, " %.1f,%.1f", x_of(frame, point.x),
                y_of(frame, point.y + side * point.deviation));
    }
}

static void draw_band(const struct frame *frame, const struct line *line)
{
    bool has_band = false;
    for (size_t i = 0; i < line->count; i++)
        has_band |= line->points[i].deviation > 0;
    if (!has_band)
        return;
    const char *colour = plot_colour(line->style);
    fprintf(frame->out,
            "<polygon fill=\"%s\" stroke=\"%s\" stroke-width=\"%d\" opacity=\"0.16\" points=\"",
            colour, colour, line->count > 1 ? 0 : 6);
    write_points(frame, line, 1);
    write_points(frame, line, -1);
    fputs("\"/>\n", frame->out);
}

static void draw_line(const struct frame *frame, const struct line *line)
{
    const char *colour = plot_colour(line->style);
    for (size_t i = 0; (line->count == 1 || line->has_marks) && i < line->count; i++)
        fprintf(frame->out, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"%d\" fill=\"%s\"/>\n",
                x_of(frame, line->points[i].x), y_of(frame, line->points[i].y), line->label ? 3 : 1,
                colour);
    fprintf(frame->out, "<polyline fill=\"none\" stroke=\"%s\" stroke-linejoin=\"round\" ", colour);
    if (line->label)
        fprintf(frame->out, "stroke-width=\"1.8\" stroke-dasharray=\"%s\" points=\"",
                dashes(line->style));
    else
        fputs("stroke-width=\"0.8\" opacity=\"0.35\" points=\"", frame->out);
    write_points(frame, line, 0);
    fputs("\"/>\n", frame->out);
}

struct label {
    const struct line *line;
    double end, y; /* The height of the line's end, and that of the text. */
};

/* In the order of the lines' ends, moved apart where they would overlap. */
static size_t place_labels(const struct frame *frame, const struct line *lines, size_t count,
                           struct label labels[MAX_LABELS])
{
    size_t placed = 0;
    for (const struct line *line = lines; line < lines + count && placed < MAX_LABELS; line++) {
        if (!line->label || line->count == 0)
            continue;
        const double end =
            frame->is_square ? TOP + LABEL_HEIGHT : y_of(frame, line->points[line->count - 1].y);
        size_t at = placed++;
        for (; at > 0 && labels[at - 1].end > end; at--)
            labels[at] = labels[at - 1];
        labels[at] = (struct label){line, end, end};
    }
    for (size_t i = 1; i < placed; i++)
        labels[i].y = fmax(labels[i].y, labels[i - 1].y + LABEL_HEIGHT);
    for (size_t i = placed; i-- > 0;)
        labels[i].y = fmin(labels[i].y,
                           i + 1 < placed ? labels[i + 1].y - LABEL_HEIGHT : TOP + frame->height);
    return placed;
}

static void draw_label(const struct frame *frame, struct label label)
{
    const struct line *line = label.line;
    const char *colour = plot_colour(line->style);
    if (frame->is_square)
        fprintf(
            frame->out,
            "<path d=\"M%d %.1fh%d\" stroke=\"%s\" stroke-width=\"1.8\" stroke-dasharray=\"%s\"/>",
            LEFT + frame->width + LEADER - 6, label.y, SAMPLE, colour, dashes(line->style));
    else
        fprintf(
            frame->out,
            "<path d=\"M%.1f %.1fH%dL%d %.1f\" fill=\"none\" stroke=\"%s\" stroke-width=\"0.5\"/>",
            x_of(frame, line->points[line->count - 1].x), label.end, LEFT + frame->width + 3,
            LEFT + frame->width + LEADER - 3, label.y, colour);
    fprintf(frame->out, "<text x=\"%d\" y=\"%.1f\" fill=\"%s\">",
            LEFT + frame->width + LEADER + frame->is_square * SAMPLE, label.y + 4, colour);
    html_text(frame->out, shortened(line->label, LONGEST_LABEL).text);
    fputs("</text>\n", frame->out);
}

static void plot_lines(FILE *out, struct titles titles, const struct line *lines, size_t count)
{
    struct frame frame = {out,
                          {0, 0},
                          {INFINITY, -INFINITY},
                          titles.is_square ? SIDE : WIDTH,
                          .right = MARGIN,
                          .is_square = titles.is_square};
    if (titles.is_square)
        frame.x = frame.y = (struct range){0, 1};
    size_t labelled = 0;
    for (const struct line *line = lines; line < lines + count; line++) {
        for (const struct point *point = line->points; point < line->points + line->count;
             point++) {
            include(&frame.x, point->x);
            include(&frame.y, point->y - point->deviation);
            include(&frame.y, point->y + point->deviation);
        }
        if (line->label && line->count > 0) {
            frame.right = fmax(
                frame.right, LEADER + titles.is_square * SAMPLE + 6 +
                                 6.6 * (double)strlen(shortened(line->label, LONGEST_LABEL).text));
            labelled++;
        }
    }
    widen(&frame.x);
    widen(&frame.y);
    const double step = tick_step(frame.y);
    frame.y = (struct range){floor(frame.y.low / step + 1e-9) * step,
                             ceil(frame.y.high / step - 1e-9) * step};
    frame.height = (double)max_size(titles.is_square ? SIDE : HEIGHT,
                                    LABEL_HEIGHT * min_size(labelled, MAX_LABELS));
    begin(&frame, titles);
    if (titles.has_diagonal)
        fprintf(out, "<path d=\"M%d %.1fL%d %d\" stroke=\"#bbb\"/>\n", LEFT, TOP + frame.height,
                LEFT + frame.width, TOP);
    for (size_t i = 0; i < count; i++)
        draw_band(&frame, &lines[i]);
    for (size_t i = 0; i < count; i++)
        if (lines[i].count > 0)
            draw_line(&frame, &lines[i]);
    struct label labels[MAX_LABELS];
    for (size_t i = 0, placed = place_labels(&frame, lines, count, labels); i < placed; i++)
        draw_label(&frame, labels[i]);
    fputs("</svg>\n", out);
}

bool plot_append(json_t *list, const char *name, struct titles titles, const struct line *lines,
                 size_t count, struct error *err)
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return fail_memory(err);
    plot_lines(out, titles, lines, count);
    const bool whole = !ferror(out),
               appended = fclose(out) == 0 && whole &&
                          json_array_append_new(
                              list, json_pack("{ss ss}", "name", name, "svg", text)) == 0;
    free(text);
    return appended || fail_memory(err);
}

void plot_bars(FILE *out, struct titles titles, const struct bar *bars, size_t count)
{
    struct frame frame = {out, {0, 0}, {-0.5, 0.5}, WIDTH, .right = MARGIN, .has_rows = true};
    for (const struct bar *bar = bars; bar < bars + count; bar++) {
        include(&frame.x, bar->to);
        include(&frame.y, (double)bar->row + 0.5);
    }
    widen(&frame.x);
    const double rows = frame.y.high - frame.y.low;
    frame.height = fmin(fmax(HEIGHT, 4 * rows), 2 * HEIGHT);
    begin(&frame, titles);
    fprintf(out, "<g stroke-width=\"%.3f\">", 0.8 * frame.height / rows);
    for (const struct bar *bar = bars; bar < bars + count; bar++) {
        const double length = x_of(&frame, bar->to) - x_of(&frame, bar->from);
        if (length >= 0.01)
            fprintf(out, "<path d=\"M%.2f %.2fh%.2f\" stroke=\"%s\"/>", x_of(&frame, bar->from),
                    y_of(&frame, (double)bar->row), length, bar->colour);
    }
    fputs("</g></svg>\n", out);
}
