#include "base/terminal.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/size.h"

/* There is one terminal, so this is the one piece of global state. */
static size_t drawn_lines;

bool terminal_is_live(void)
{
    const char *kind = getenv("TERM");
    return isatty(STDERR_FILENO) && !(kind && strcmp(kind, "dumb") == 0);
}

static void move_to_top(char *screen, size_t size)
{
    if (drawn_lines > 1)
        append_text(screen, size, "\033[%zuA", drawn_lines - 1);
    if (drawn_lines > 0)
        append_text(screen, size, "\r\033[J");
    drawn_lines = 0;
}

void terminal_say(enum tone tone, const char *format, ...)
{
    static const char *const colours[] = {
        [TONE_PLAIN] = "", [TONE_WARNING] = "\033[33m", [TONE_ERROR] = "\033[31m"};
    char line[4096], start[32] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    const char *refusal = getenv("NO_COLOR");
    bool coloured = tone != TONE_PLAIN && terminal_is_live() && !(refusal && *refusal);
    move_to_top(start, sizeof start);
    fprintf(stderr, "%s%s%s%s\n", start, coloured ? colours[tone] : "", make_printable(line),
            coloured ? "\033[0m" : "");
}

void terminal_draw(const char *lines)
{
    if (!terminal_is_live())
        return;
    struct winsize window = {0};
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_col == 0 || window.ws_row == 0)
        window = (struct winsize){.ws_row = 24, .ws_col = 80};
    char screen[1 << 14] = "", line[512];
    move_to_top(screen, sizeof screen);
    for (size_t length; *lines && drawn_lines + 1 < max_size(window.ws_row, 2);
         lines += length + (lines[length] == '\n')) {
        length = strcspn(lines, "\n");
        snprintf(line, sizeof line, "%.*s", (int)min_size(length, window.ws_col - 1U), lines);
        append_text(screen, sizeof screen, "%s%s", drawn_lines++ > 0 ? "\n" : "",
                    make_printable(line));
    }
    fputs(screen, stderr);
}

struct name format_bar(double fraction, size_t width)
{
    struct name bar = {"["};
    for (size_t i = 0; i < width; i++)
        append_text(bar.text, sizeof bar.text, "%c",
                    (double)i + 0.5 < fraction * (double)width ? '#' : '.');
    append_text(bar.text, sizeof bar.text, "]");
    return bar;
}

struct name format_duration(double seconds)
{
    long whole = seconds >= 0 && seconds < 1e9 ? (long)seconds : 0;
    if (whole < 60)
        return name_of("%.1fs", seconds);
    if (whole < 3600)
        return name_of("%ldm%02lds", whole / 60, whole % 60);
    return name_of("%ldh%02ldm", whole / 3600, whole / 60 % 60);
}

struct name format_bytes(double bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB"};
    size_t unit = 0;
    for (; bytes >= 1000 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1000;
    return name_of("%.*f %s", unit > 0, bytes, units[unit]);
}
