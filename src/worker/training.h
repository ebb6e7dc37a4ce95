/* The training loop. Every scheme runs through it, by way of the participant. */
#pragma once

#include "participant/participant.h"
#include "worker/trainer.h"

/* Trains until the run is finished. */
bool train(struct participant *participant, struct image_trainer *trainer, struct error *err);
