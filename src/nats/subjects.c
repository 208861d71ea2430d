#include "nats/subjects.h"

/* Takes the first token off. After the last one, `rest` has no start. */
static struct span next_token(struct span *rest)
{
	const char *dot = memchr(rest->start, '.', rest->len);
	struct span token = {rest->start, dot ? (uint32_t)(dot - rest->start) : rest->len};

	*rest = dot ? span_after(*rest, token.len + 1) : (struct span){NULL, 0};
	return token;
}

static bool is_wildcard(struct span token, char wildcard)
{
	return token.len == 1 && token.start[0] == wildcard;
}

bool subject_is_pattern(struct span subject)
{
	while (subject.start) {
		struct span token = next_token(&subject);

		if (token.len == 0 || (is_wildcard(token, '>') && subject.start))
			return false;
	}
	return true;
}

bool subject_is_literal(struct span subject)
{
	while (subject.start) {
		struct span token = next_token(&subject);

		if (token.len == 0 || is_wildcard(token, '*') || is_wildcard(token, '>'))
			return false;
	}
	return true;
}

static bool has_empty_token(struct span subject)
{
	char previous = '.';

	for (uint32_t i = 0; i < subject.len; previous = subject.start[i++])
		if (subject.start[i] == '.' && previous == '.')
			return true;
	return previous == '.';
}

/* Removes a topic that nothing needs, and likewise its parents. */
static void prune(struct subjects *subjects, struct topic *topic)
{
	while (topic->parent && topic->children == 0 && LIST_EMPTY(&topic->subscriptions)) {
		struct topic *parent = topic->parent;

		if (parent->any_token == topic)
			parent->any_token = NULL;
		if (parent->any_tail == topic)
			parent->any_tail = NULL;
		parent->children--;
		names_remove(&subjects->names, &topic->token);
		topic = parent;
	}
}

static struct topic *reach_topic(struct subjects *subjects, struct span pattern)
{
	struct topic *topic = &subjects->root;

	while (pattern.start) {
		struct span token = next_token(&pattern);
		struct topic *child = names_find(&subjects->names, topic, token);

		if (!child) {
			child = names_add(&subjects->names, topic, token, sizeof(*child));
			if (!child) {
				prune(subjects, topic);
				return NULL;
			}
			child->parent = topic;
			topic->children++;
		}
		if (is_wildcard(token, '*'))
			topic->any_token = child;
		if (is_wildcard(token, '>'))
			topic->any_tail = child;
		topic = child;
	}
	return topic;
}

static struct group *join_group(struct subjects *subjects, struct span queue)
{
	struct group *group = names_find(&subjects->names, NULL, queue);

	if (!group)
		group = names_add(&subjects->names, NULL, queue, sizeof(*group));
	if (group)
		group->members++;
	return group;
}

struct subscription *subscription_find(const struct subjects *subjects,
                                       const struct subscription_list *own, struct span sid)
{
	return names_find(&subjects->names, own, sid);
}

bool subscription_add(struct subjects *subjects, struct client *client,
                      struct subscription_list *own, struct span sid, struct span pattern,
                      struct span queue)
{
	struct topic *topic = reach_topic(subjects, pattern);
	struct subscription *added =
		topic ? names_add(&subjects->names, own, sid, sizeof(*added)) : NULL;

	if (!added) {
		if (topic)
			prune(subjects, topic);
		return false;
	}
	added->client = client;
	added->topic = topic;
	subjects->count++;
	LIST_INSERT_HEAD(&topic->subscriptions, added, in_topic);
	LIST_INSERT_HEAD(own, added, in_client);
	if (queue.len == 0 || (added->group = join_group(subjects, queue)))
		return true;
	subscription_remove(subjects, added);
	return false;
}

void subscription_remove(struct subjects *subjects, struct subscription *subscription)
{
	LIST_REMOVE(subscription, in_client);
	LIST_REMOVE(subscription, in_topic);
	subjects->count--;
	prune(subjects, subscription->topic);
	if (subscription->group && --subscription->group->members == 0)
		names_remove(&subjects->names, &subscription->group->name);
	names_remove(&subjects->names, &subscription->sid);
}

struct search {
	const struct names *names;
	void (*visit)(void *context, struct subscription *subscription);
	void *context;
};

static void visit_topic(const struct search *search, const struct topic *topic)
{
	struct subscription *subscription;

	LIST_FOREACH(subscription, &topic->subscriptions, in_topic)
	search->visit(search->context, subscription);
}

/* NOLINTNEXTLINE(misc-no-recursion): once for each "*" that fits a line. */
static void descend(const struct search *search, const struct topic *topic, struct span rest)
{
	while (topic && rest.start && topic->children > 0) {
		struct span token = next_token(&rest);

		if (topic->any_tail)
			visit_topic(search, topic->any_tail);
		if (topic->any_token)
			descend(search, topic->any_token, rest);
		/* A wildcard in a published subject is matched by wildcards alone. */
		if (is_wildcard(token, '*') || is_wildcard(token, '>'))
			return;
		topic = names_find(search->names, topic, token);
	}
	if (topic && !rest.start)
		visit_topic(search, topic);
}

void subjects_match(const struct subjects *subjects, struct span subject,
                    void (*visit)(void *context, struct subscription *subscription), void *context)
{
	const struct search search = {&subjects->names, visit, context};

	if (subjects->count > 0 && !has_empty_token(subject))
		descend(&search, &subjects->root, subject);
}
