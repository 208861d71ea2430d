#pragma once

#include <pthread.h>

#include "base/error.h"

/* Signals are the caller's business, so our threads take none. */
int thread_start(pthread_t *thread, void *(*run)(void *), void *argument, struct error *error);
