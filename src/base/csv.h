/* Cells of the CSV files that we write. */
#pragma once

#include <stdio.h>
#include <string.h>

/* One cell, of a prefix of our own and anyone's text. A spreadsheet would take a cell that starts
 * like a formula for one, even in quotes. */
static inline void csv_write_text(FILE *out, const char *prefix, const char *text)
{
    fprintf(out, "\"%s", !*prefix && *text && strchr("=+-@\t\r", *text) ? "'" : prefix);
    for (; *text; text++) {
        if (*text == '"')
            fputc('"', out);
        fputc(*text, out);
    }
    fputc('"', out);
}
