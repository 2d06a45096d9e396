/* A team of POSIX threads for tlflow's libraries. Include it after a model's header, and compile with -pthread.
 *
 *     workspace.team = tlflow_team_start(4);
 *     workspace.bytes = model_forward_bytes(batch, 4);
 *     ...
 *     tlflow_team_stop(workspace.team);
 *
 * Calls that share a team take turns. A team does not survive fork().
 */
#ifndef TLFLOW_THREADS_H
#define TLFLOW_THREADS_H

#ifndef TLFLOW_INTERFACE
#error "include a model's header before tlflow_threads.h"
#endif

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

/* Names that end in an underscore are private. */
typedef struct tlflow_pool_ {
    tlflow_team team;
    pthread_t *helpers;
    pthread_mutex_t turn, lock;
    pthread_cond_t wake;
    void (*job)(void *, int); /* NULL tells the helpers to end */
    void *argument;
    unsigned round;
    int numbered, busy;
} tlflow_pool_;

static inline void *tlflow_help_(void *argument) {
    tlflow_pool_ *pool = (tlflow_pool_ *)argument;
    int thread = __atomic_add_fetch(&pool->numbered, 1, __ATOMIC_RELAXED);
    for (unsigned done = 0;; done++) {
        /* Waking takes longer than a small call, so a helper stays up for a moment after each. */
        for (int tries = 0; tries < 500 && __atomic_load_n(&pool->round, __ATOMIC_RELAXED) == done; tries++) sched_yield();
        pthread_mutex_lock(&pool->lock);
        while (pool->round == done) pthread_cond_wait(&pool->wake, &pool->lock);
        pthread_mutex_unlock(&pool->lock);
        if (!pool->job) return NULL;
        pool->job(pool->argument, thread);
        __atomic_sub_fetch(&pool->busy, 1, __ATOMIC_RELEASE);
    }
}

static inline void tlflow_post_(tlflow_pool_ *pool, void (*job)(void *, int), void *argument) {
    pthread_mutex_lock(&pool->lock);
    pool->job = job;
    pool->argument = argument;
    pool->busy = pool->team.threads - 1;
    __atomic_add_fetch(&pool->round, 1, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
}

static inline void tlflow_run_(tlflow_team *team, void (*job)(void *, int), void *argument) {
    tlflow_pool_ *pool = (tlflow_pool_ *)team;
    pthread_mutex_lock(&pool->turn);
    tlflow_post_(pool, job, argument);
    job(argument, 0);
    while (__atomic_load_n(&pool->busy, __ATOMIC_ACQUIRE)) sched_yield();
    pthread_mutex_unlock(&pool->turn);
}

/* Ends the threads of a team that no call is using. NULL is ignored. */
static inline void tlflow_team_stop(tlflow_team *team) {
    tlflow_pool_ *pool = (tlflow_pool_ *)team;
    if (!pool) return;
    tlflow_post_(pool, NULL, NULL);
    for (int k = 1; k < team->threads; k++) pthread_join(pool->helpers[k - 1], NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    pthread_mutex_destroy(&pool->turn);
    free(pool);
}

/* A team of the calling thread and `threads - 1` new ones, or NULL if they cannot be started. */
static inline tlflow_team *tlflow_team_start(int threads) {
    if (threads < 1) return NULL;
    tlflow_pool_ *pool = (tlflow_pool_ *)calloc(1, sizeof *pool + (size_t)threads * sizeof(pthread_t));
    if (!pool) return NULL;
    pool->helpers = (pthread_t *)(pool + 1);
    pool->team.run = tlflow_run_;
    pthread_mutex_init(&pool->turn, NULL);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    for (pool->team.threads = 1; pool->team.threads < threads; pool->team.threads++) {
        if (pthread_create(&pool->helpers[pool->team.threads - 1], NULL, tlflow_help_, pool)) {
            tlflow_team_stop(&pool->team);
            return NULL;
        }
    }
    return &pool->team;
}

#endif
