/* plant_study DIR NUMBER JSON: signs and queues any study, as a member who ignores our checks
 * would. */
#include <stdio.h>
#include <stdlib.h>

#include "site/queue.h"

int main(int argc, char **argv)
{
    struct error err = {.message = "usage: plant_study DIR NUMBER JSON"};
    struct site site = {0};
    json_t *study = argc == 4 ? json_parse(argv[3], strlen(argv[3]), &err) : NULL;
    struct storage *queue =
        study && site_open(&site, argv[1], &err) ? queue_open(&site, &err) : NULL;
    const bool planted =
        queue && queue_offer(&site, queue, strtoll(argv[2], NULL, 10), study, &err);
    if (!planted)
        fprintf(stderr, "%s\n", err.message);
    storage_close(queue);
    site_close(&site);
    json_decref(study);
    return !planted;
}
