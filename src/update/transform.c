#include "update/transform.h"

#include <stdlib.h>
#include <string.h>

#include "aggregate/strategy.h"
#include "base/text.h"
#include "checkpoint/slices.h"
#include "config/scheme.h"

/* A leader receives while its own update may have to be sent again, so each way has a buffer. */
struct stage {
    const struct transform *transform;
    struct checkpoint *outgoing, *incoming;
};

struct codec {
    const struct config *config;
    struct name encoding;
    struct checkpoint *fetched; /* For a trainer whose tensors are not in memory. */
    size_t count;
    struct stage stages[];
};

static bool add_stage(struct codec *codec, const struct transform *transform,
                      const struct checkpoint *model, struct checkpoint *client_state,
                      struct error *err)
{
    const struct config *config = codec->config;
    if (needs_all_updates(strategy_named(config->strategy)))
        return fail_usage(err, "%s cannot be combined with strategy: %s", transform->name,
                          config->strategy);
    if (!scheme_of(config)->aggregates)
        return fail_usage(err, "%s cannot be combined with %s", transform->name,
                          scheme_of(config)->setting);
    const struct checkpoint *plain =
        codec->count > 0 ? codec->stages[codec->count - 1].outgoing : model;
    append_text(codec->encoding.text, sizeof codec->encoding.text, "%s%s",
                codec->count > 0 ? " " : "", transform->name);
    struct stage *stage = &codec->stages[codec->count++];
    *stage = (struct stage){transform, checkpoint_create(err)};
    if (!stage->outgoing ||
        !transform->declare(config, plain, stage->outgoing, client_state, err) ||
        !checkpoint_allocate(stage->outgoing, err))
        return false;
    stage->incoming = checkpoint_like(stage->outgoing, err);
    return stage->incoming != NULL;
}

struct codec *codec_create(const struct transform *const *table, const struct config *config,
                           const struct checkpoint *model, struct checkpoint *client_state,
                           struct error *err)
{
    size_t rows = 0;
    while (table[rows])
        rows++;
    struct codec *codec = allocate(1, sizeof *codec + rows * sizeof *codec->stages, err);
    if (!codec)
        return NULL;
    codec->config = config;
    for (; *table; table++) {
        if ((*table)->applies(config) && !add_stage(codec, *table, model, client_state, err)) {
            codec_destroy(codec);
            return NULL;
        }
    }
    return codec;
}

void codec_destroy(struct codec *codec)
{
    for (size_t i = 0; codec && i < codec->count; i++) {
        checkpoint_destroy(codec->stages[i].outgoing);
        checkpoint_destroy(codec->stages[i].incoming);
    }
    if (codec)
        checkpoint_destroy(codec->fetched);
    free(codec);
}

static bool fetch_tensors(struct codec *codec, struct update *update, struct error *err)
{
    const struct checkpoint *model = update->tensors;
    bool in_memory = true;
    for (size_t i = 0; i < model->count; i++)
        in_memory &= model->tensors[i].data != NULL;
    if (in_memory)
        return true;
    if (!codec->fetched && !(codec->fetched = checkpoint_like(model, err)))
        return false;
    update->tensors = codec->fetched;
    return checkpoint_copy(codec->fetched, model, err) &&
           checkpoint_copy_metadata(codec->fetched, model, err);
}

bool codec_encode(struct codec *codec, struct update *update, const struct checkpoint *base,
                  struct checkpoint *client_state, struct error *err)
{
    if (codec->count > 0 && !fetch_tensors(codec, update, err))
        return false;
    for (const struct stage *stage = codec->stages; stage < codec->stages + codec->count; stage++) {
        const struct transform_call call = {codec->config, update, base, client_state,
                                            stage->outgoing};
        if (!stage->transform->encode(call, err) ||
            !checkpoint_copy_metadata(stage->outgoing, update->tensors, err))
            return false;
        update->tensors = stage->outgoing;
    }
    update->encoding = codec->encoding.text;
    return true;
}

bool codec_is_empty(const struct codec *codec)
{
    return codec->count == 0;
}

struct checkpoint *codec_inbox(const struct codec *codec, struct checkpoint *plain)
{
    return codec->count > 0 ? codec->stages[codec->count - 1].incoming : plain;
}

bool codec_decode(struct codec *codec, struct update update, const struct checkpoint *base,
                  struct checkpoint *plain, struct error *err)
{
    if (strcmp(update.encoding, codec->encoding.text) != 0)
        return fail_damaged(err, "its encoding is '%s', not '%s'", update.encoding,
                            codec->encoding.text);
    for (size_t i = codec->count; i-- > 0;) {
        const struct transform_call call = {codec->config, &update, base, NULL,
                                            i > 0 ? codec->stages[i - 1].incoming : plain};
        if (!codec->stages[i].transform->decode(call, err))
            return false;
        update.tensors = call.result;
    }
    return true;
}
