#include "evaluate/small_cells.h"

#include <inttypes.h>
#include <string.h>

#include "evaluate/figures.h"

/* Where nobody knows the people, each example is taken for one. */
static bool count_people(const json_t *scores, const struct cases *cases, struct head_count *count,
                         struct error *err)
{
    *count = (struct head_count){(size_t)scores_count(scores), SIZE_MAX};
    if (cases->count > 0 && !cases_count_people(cases, count, err))
        return false;
    size_t label;
    const json_t *entry;
    json_array_foreach (json_object_get(scores, "classes"), label, entry)
        if (json_integer_at(entry, "pictures") > 0)
            count->fewest = min_size(count->fewest, (size_t)json_integer_at(entry, "pictures"));
    return true;
}

bool withhold_small_cells(json_t *scores, const struct cases *cases, size_t least,
                          struct error *err)
{
    struct head_count people;
    if (!count_people(scores, cases, &people, err))
        return false;
    if (people.all == 0 || (people.all >= least && people.fewest >= least))
        return true;
    const bool is_all = people.all < least;
    const char *name;
    json_t *value;
    void *next;
    json_object_foreach_safe (scores, next, name, value) {
        if (json_is_array(value) || json_is_object(value))
            json_object_del(scores, name);
        else if (is_all && is_among(name, "pictures samples"))
            json_integer_set(value, 0);
        else if (is_all || is_nonadditive(name))
            json_object_set(scores, name, json_null());
    }
    return json_object_set_new(scores, SMALL_CELLS_KEY, json_string(is_all ? "all" : "classes")) ==
               0 ||
           fail_memory(err);
}

bool has_small_cells(const json_t *metrics)
{
    size_t index;
    const json_t *site;
    json_array_foreach (json_object_get(metrics, "sites"), index, site)
        if (json_object_get(site, SMALL_CELLS_KEY))
            return true;
    return false;
}

static void append_sites(const json_t *sites, const char *what, const char *sentence, char *text,
                         size_t size)
{
    char ids[256] = "";
    size_t index, count = 0;
    const json_t *site;
    json_array_foreach (sites, index, site)
        if (strcmp(json_text_at(site, SMALL_CELLS_KEY), what) == 0)
            append_text(ids, sizeof ids, "%s%" PRId64, count++ > 0 ? ", " : "",
                        json_integer_at(site, "worker"));
    if (count > 0)
        append_text(text, size, "%ssite%s %s withheld %s", *text ? "; " : "", count > 1 ? "s" : "",
                    ids, sentence);
}

bool describe_small_cells(const json_t *metrics, char *text, size_t size)
{
    const json_t *sites = json_object_get(metrics, "sites");
    *text = '\0';
    append_sites(sites, "all", "all figures, which are of fewer people than min_cell", text, size);
    append_sites(sites, "classes",
                 "the figures by class, since a class has fewer people there than min_cell. Only "
                 "the accuracy and the loss are then of all examples",
                 text, size);
    if (*text)
        append_text(text, size, ". Under secure_aggregation all would count");
    return *text;
}
