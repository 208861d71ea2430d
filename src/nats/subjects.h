/* Who has subscribed to what: a tree of subjects' tokens. */
#pragma once

#include <sys/queue.h>

#include "nats/names.h"

struct client;

LIST_HEAD(subscription_list, subscription);

struct topic {
	struct name token; /* within its parent */
	struct topic *parent;
	struct topic *any_token; /* the child "*" */
	struct topic *any_tail;  /* the child ">" */
	uint32_t children;
	struct subscription_list subscriptions;
};

/* All subscriptions with one queue name are one group, whatever their subjects. */
struct group {
	struct name name;
	uint32_t members;
	/* While a message is being routed: */
	uint32_t candidates;
	struct subscription *chosen;
	struct group *next_matched;
};

struct subscription {
	struct name sid; /* within its client's list */
	struct client *client;
	struct topic *topic;
	struct group *group;
	uint64_t delivered;
	uint64_t limit; /* 0 for none */
	struct subscription *next_spent;
	LIST_ENTRY(subscription) in_topic;
	LIST_ENTRY(subscription) in_client;
};

struct subjects {
	struct names names;
	struct topic root;
	uint32_t count;
};

/* No token is empty, and ">" is only the last. */
bool subject_is_pattern(struct span subject);
/* No token is empty or a wildcard. */
bool subject_is_literal(struct span subject);

struct subscription *subscription_find(const struct subjects *subjects,
                                       const struct subscription_list *own, struct span sid);
/* `queue` may be empty. Returns false past the limit on memory. */
bool subscription_add(struct subjects *subjects, struct client *client,
                      struct subscription_list *own, struct span sid, struct span pattern,
                      struct span queue);
void subscription_remove(struct subjects *subjects, struct subscription *subscription);

/* Visits each subscription that matches. None may be added or removed meanwhile. */
void subjects_match(const struct subjects *subjects, struct span subject,
                    void (*visit)(void *context, struct subscription *subscription), void *context);
