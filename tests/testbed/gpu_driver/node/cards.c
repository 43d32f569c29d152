#include "node/cards.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int open_state_file(const char *name, int flags)
{
    const char *directory = getenv("EMULATED_GPU_DIR");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", directory ? directory : "/run/emulated-gpu", name);
    return open(path, flags | O_CLOEXEC);
}

static bool scan_card(FILE *file, struct card *card)
{
    /* The host program's locale may have a decimal comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL), previous = uselocale(plain);
    int fields = fscanf(file,
                        " {\"uuid\": \"%40[^\"]\", \"memory_bytes\": %" SCNu64 ", \"seconds_per_gib\": %lf,"
                        " \"compute_mode\": %u, \"mig\": %u, \"utilisation\": %u}",
                        card->uuid, &card->memory_bytes, &card->seconds_per_gib, &card->compute_mode,
                        &card->mig, &card->utilisation);
    uselocale(previous);
    freelocale(plain);
    return fields == 6;
}

bool read_node_cards(struct cards *cards)
{
    cards->count = 0;
    FILE *file = fdopen(open_state_file("cards", O_RDONLY), "r");
    if (!file)
        return false;
    for (; cards->count < MAX_CARDS && scan_card(file, &cards->at[cards->count]); cards->count++)
        cards->at[cards->count].index = cards->count;
    fclose(file);
    return true;
}

bool read_card(int index, struct card *card)
{
    struct cards cards;
    if (!read_node_cards(&cards) || index >= cards.count)
        return false;
    *card = cards.at[index];
    return true;
}

/* The position of the one card that an index or the start of a UUID names, or -1. */
static int find_card(const struct cards *cards, const char *name, size_t length)
{
    if (length > 0 && strspn(name, "0123456789") == length) {
        long position = strtol(name, NULL, 10);
        return position < cards->count ? position : -1;
    }
    int found = -1, matches = 0;
    for (int i = 0; i < cards->count; i++) {
        if (length > strlen("GPU-") && strncmp(cards->at[i].uuid, name, length) == 0) {
            found = i;
            matches++;
        }
    }
    return matches == 1 ? found : -1;
}

/* Keeps the cards of a comma-separated list, in its order, up to the first bad or repeated entry. */
static void select_cards(struct cards *cards, const char *list)
{
    struct cards selected = {0};
    bool taken[MAX_CARDS] = {false};
    while (*list) {
        size_t length = strcspn(list, ",");
        int position = find_card(cards, list, length);
        if (position < 0 || taken[position])
            break;
        taken[position] = true;
        selected.at[selected.count++] = cards->at[position];
        list += length + (list[length] == ',');
    }
    *cards = selected;
}

static int by_node_index(const void *left, const void *right)
{
    return ((const struct card *)left)->index - ((const struct card *)right)->index;
}

bool read_container_cards(struct cards *cards)
{
    if (!read_node_cards(cards))
        return false;
    const char *list = getenv("NVIDIA_VISIBLE_DEVICES");
    if (list && strcmp(list, "all") != 0) {
        select_cards(cards, list);
        /* This variable picks device files, so it cannot reorder them. */
        qsort(cards->at, cards->count, sizeof cards->at[0], by_node_index);
    }
    return true;
}

bool read_cuda_cards(struct cards *cards)
{
    if (!read_container_cards(cards))
        return false;
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (list)
        select_cards(cards, list);
    return true;
}
