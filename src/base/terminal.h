/* Messages on standard error, under which a terminal also shows lines that are redrawn in place. */
#pragma once

#include "base/text.h"

enum tone { TONE_PLAIN, TONE_WARNING, TONE_ERROR };

bool terminal_is_live(void);

/* One line, made safe to print. It replaces the redrawn lines. */
PRINTF_LIKE(2, 3) void terminal_say(enum tone tone, const char *format, ...);

/* Replaces the redrawn lines, cut to the terminal's size. Does nothing without a terminal. */
void terminal_draw(const char *lines);

struct name format_bar(double fraction, size_t width);
struct name format_duration(double seconds); /* 4.2s, 3m07s or 2h05m */
struct name format_bytes(double bytes);
