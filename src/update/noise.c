/* privacy: client and central, which are DP-FedAvg (McMahan et al., 2018). The noise is shared out
 * so that all of it is in whatever is not trusted. */
#include "privacy/noise.h"

#include "update/stage.h"

struct clipping {
    double squares;
    struct noise noise;
};

static void measure(struct change change)
{
    double squares = 0;
    for (size_t i = 0; i < change.slice.count; i++)
        squares += change.values[i] * change.values[i];
    ((struct clipping *)change.state)->squares += squares;
}

static void clip_and_add_noise(struct change change)
{
    struct clipping *self = change.state;
    const double clip = change.config->privacy_clip,
                 factor = change.update->signal * fmin(clip / sqrt(self->squares), 1),
                 deviation = change.update->charge.noise * clip * change.update->noise_share;
    if (change.slice.first == 0)
        self->noise =
            (struct noise){secret_for(change.update->secret, "tensor", change.tensor->name)};
    for (size_t i = 0; i < change.slice.count; i++)
        change.values[i] *= factor;
    if (deviation > 0)
        noise_add(&self->noise, deviation, change.values, change.slice.count);
}

const struct stage noise_stage = {"noise",
                                  config_clips_updates,
                                  measure,
                                  clip_and_add_noise,
                                  sizeof(struct clipping),
                                  .withholds_rest = true};
