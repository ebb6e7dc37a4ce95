/* From examples to the input. */

FUNCTION int32_t reflect(int32_t line, int32_t side)
{
    return line < 0 ? -line : line < side ? line : 2 * (side - 1) - line;
}

/* A thread for each pixel. A record is [channel][row][column]; levels[3][256]. */
KERNEL crop_images(uint32_t count, struct image_arguments a, GLOBAL const struct pick *picks,
                   GLOBAL const uint8_t *pixels, GLOBAL const float *levels, GLOBAL float *x)
{
    const uint32_t i = THREAD, area = a.height * a.width;
    if (i >= count)
        return;
    const struct pick pick = picks[i / area];
    const int32_t row = (int32_t)(i % area / a.width), column = (int32_t)(i % a.width);
    uint32_t at = reflect(pick.top + row, a.height) * a.width +
                  reflect(pick.left + (pick.mirrored ? a.width - 1 - column : column), a.width);
    pixels += pick.offset;
    for (int32_t channel = 0; channel < a.channels; channel++, at += area)
        x[a.channels * i + channel] = pick.floats ? ((GLOBAL const float *)pixels)[at]
                                                  : levels[channel % 3 * 256 + pixels[at]];
}
