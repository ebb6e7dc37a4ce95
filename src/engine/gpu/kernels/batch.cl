/* Both ends of a network: from bytes to its input, and from its logits to their gradient. */

FUNCTION int32_t reflect(int32_t line, int32_t side)
{
    return line < 0 ? -line : line < side ? line : 2 * (side - 1) - line;
}

/* A thread for each pixel. pixels[slot][3][side][side], levels[3][256]. */
KERNEL crop_images(uint32_t count, struct image_arguments a, GLOBAL const struct pick *picks,
                   GLOBAL const uint8_t *pixels, GLOBAL const float *levels, GLOBAL float *x)
{
    const uint32_t i = THREAD, area = a.side * a.side;
    if (i >= count)
        return;
    const struct pick pick = picks[i / area];
    const int32_t row = (int32_t)(i % area / a.side), column = (int32_t)(i % a.side);
    pixels += (uint64_t)pick.slot * 3 * area + reflect(pick.top + row, a.side) * a.side +
              reflect(pick.left + (pick.mirrored ? a.side - 1 - column : column), a.side);
    for (uint32_t channel = 0; channel < 3; channel++)
        x[3 * i + channel] = levels[channel * 256 + pixels[channel * area]];
}

FUNCTION float target_of(struct loss_arguments a, GLOBAL const float *class_weights, uint32_t label,
                         uint32_t truth)
{
    return class_weights[label] *
           (a.smoothing / (float)a.classes + (label == truth ? 1 - a.smoothing : 0));
}

/* A thread for each image. */
KERNEL cross_entropy(uint32_t count, struct loss_arguments a, GLOBAL const struct pick *picks,
                     GLOBAL const float *class_weights, GLOBAL const float *logits,
                     GLOBAL float *gradient, GLOBAL struct outcome *outcomes)
{
    const uint32_t i = THREAD;
    if (i >= count)
        return;
    const struct pick pick = picks[i];
    logits += i * a.classes;
    gradient += i * a.classes;
    uint32_t best = 0;
    for (uint32_t label = 1; label < a.classes; label++)
        best = logits[label] > logits[best] ? label : best;
    float total = 0, targets = 0, loss = 0;
    for (uint32_t label = 0; label < a.classes; label++) {
        total += expf(logits[label] - logits[best]);
        targets += target_of(a, class_weights, label, pick.label);
    }
    for (uint32_t label = 0; label < a.classes; label++) {
        const float log_probability = logits[label] - logits[best] - logf(total),
                    target = target_of(a, class_weights, label, pick.label);
        loss -= target * log_probability;
        gradient[label] = (targets * expf(log_probability) - target) * pick.share;
    }
    outcomes[i].loss = loss;
    outcomes[i].correct = best == pick.label;
}
