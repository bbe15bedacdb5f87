// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The library's public calls: making a minter, reloading it, and minting CIDs. */

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "error.h"
#include "group.h"
#include "nonce.h"
#include "recipe.h"

struct qlb_minter {
	struct qlb_nonces nonces;

	pthread_mutex_t lock;		/* guards all below */
	struct qlb_recipe *newest;	/* each older one has shorter CIDs */
	struct qlb_steering steering;
	struct qlb_group **steered;
	size_t steered_count;
};

static unsigned int workers_of(const struct qlb_minter_config *config)
{
	return config->workers ?: 1;
}

/* Frees the recipes whose CIDs have @len bytes or more. */
static void drop_recipes(struct qlb_minter *minter, size_t len)
{
	while (minter->newest && minter->newest->cid_len >= len) {
		struct qlb_recipe *recipe = minter->newest;

		minter->newest = recipe->older;
		qlb_recipe_free(recipe);
	}
}

/* Slots that the recipe leaves alone go on steering the CIDs issued before it. */
static int update_steering(struct qlb_minter *minter, const struct qlb_recipe *recipe, char *error)
{
	struct qlb_steering steering = minter->steering;
	size_t i;

	for (i = 0; i < QLB_CID_SLOTS; i++) {
		if (recipe->layout.slots & 1U << i)
			steering.offset[i] = recipe->worker_offset;
	}
	for (i = 0; i < minter->steered_count; i++) {
		int cause;

		if (!qlb_group_update(minter->steered[i], &steering))
			continue;
		cause = errno;
		while (i--)
			qlb_group_update(minter->steered[i], &minter->steering);
		return qlb_fail(error, "cannot update the steering filter: %s", strerror(cause));
	}
	minter->steering = steering;
	return 0;
}

static int adopt(struct qlb_minter *minter, struct qlb_recipe *recipe, unsigned int workers,
		 char *error)
{
	if (workers != minter->steering.workers)
		return qlb_fail(error, "the number of workers cannot change");
	if (qlb_recipe_counts_nonces(recipe) &&
	    qlb_nonces_enrol(&minter->nonces, recipe->key_fingerprint, &recipe->first_nonce))
		return qlb_fail(error, "out of memory");
	if (update_steering(minter, recipe, error))
		return -1;

	drop_recipes(minter, recipe->cid_len);
	recipe->older = minter->newest;
	minter->newest = recipe;
	return 0;
}

int qlb_minter_switch(struct qlb_minter *minter, const struct qlb_minter_config *config,
		      char error[QLB_ERROR_LEN])
{
	struct qlb_recipe *recipe = qlb_recipe_new(config, error);
	int result;

	if (!recipe)
		return -1;

	pthread_mutex_lock(&minter->lock);
	result = adopt(minter, recipe, workers_of(config), error);
	pthread_mutex_unlock(&minter->lock);
	if (result)
		qlb_recipe_free(recipe);
	return result;
}

struct qlb_minter *qlb_minter_new(const struct qlb_minter_config *config,
				  char error[QLB_ERROR_LEN])
{
	struct qlb_minter *minter = calloc(1, sizeof(*minter));

	if (!minter || qlb_nonces_init(&minter->nonces)) {
		snprintf(error, QLB_ERROR_LEN, "cannot set up a minter: %s", strerror(errno));
		free(minter);
		return NULL;
	}
	pthread_mutex_init(&minter->lock, NULL);
	minter->steering.workers = workers_of(config);

	if (qlb_minter_switch(minter, config, error)) {
		qlb_minter_free(minter);
		return NULL;
	}
	return minter;
}

void qlb_minter_free(struct qlb_minter *minter)
{
	if (!minter)
		return;
	while (minter->steered_count)
		qlb_group_free(minter->steered[--minter->steered_count]);
	drop_recipes(minter, 0);
	qlb_nonces_destroy(&minter->nonces);
	pthread_mutex_destroy(&minter->lock);
	free(minter->steered);
	free(minter);
}

size_t qlb_minter_cid_len(struct qlb_minter *minter)
{
	size_t len;

	pthread_mutex_lock(&minter->lock);
	len = minter->newest->cid_len;
	pthread_mutex_unlock(&minter->lock);
	return len;
}

/* Turns the random bytes in @cid into a CID. */
static int encode(struct qlb_minter *minter, unsigned int worker, u8 cid[QLB_CID_MAX], size_t len)
{
	const struct qlb_recipe *recipe = minter->newest;
	const struct qlb_cid_layout *layout;

	while (recipe && recipe->cid_len > len)
		recipe = recipe->older;
	if (!recipe || len > QLB_CID_MAX || worker >= minter->steering.workers) {
		errno = EINVAL;
		return -1;
	}

	layout = &recipe->layout;
	if (qlb_recipe_counts_nonces(recipe) &&
	    qlb_nonces_next(&minter->nonces, recipe->first_nonce,
			    cid + 1 + layout->server_id_len, layout->spec.nonce_len))
		return -1;
	if (recipe->worker_offset)
		cid[recipe->worker_offset] = worker;
	qlb_cid_encode_len(layout, len, cid);
	qlb_cid_encode(layout, &recipe->server_id, cid);
	return 0;
}

int qlb_mint(struct qlb_minter *minter, unsigned int worker, uint8_t *cid, size_t len)
{
	u8 full[QLB_CID_MAX];
	int result;

	if (getentropy(full, sizeof(full)))
		return -1;

	pthread_mutex_lock(&minter->lock);
	result = encode(minter, worker, full, len);
	pthread_mutex_unlock(&minter->lock);
	if (!result)
		memcpy(cid, full, len);
	return result;
}

static int add_steered(struct qlb_minter *minter, int fd, char *error)
{
	struct qlb_group **steered, *group;

	if (minter->steering.workers < 2)
		return qlb_fail(error, "steering needs two workers or more");

	steered = reallocarray(minter->steered, minter->steered_count + 1, sizeof(*steered));
	if (!steered)
		return qlb_fail(error, "out of memory");
	minter->steered = steered;

	group = qlb_group_new(fd, &minter->steering, &minter->lock, error);
	if (!group)
		return -1;
	steered[minter->steered_count++] = group;
	return 0;
}

int qlb_minter_steer(struct qlb_minter *minter, int fd, char error[QLB_ERROR_LEN])
{
	int result;

	pthread_mutex_lock(&minter->lock);
	result = add_steered(minter, fd, error);
	pthread_mutex_unlock(&minter->lock);
	return result;
}
