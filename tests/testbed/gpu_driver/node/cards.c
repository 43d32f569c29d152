#include "node/cards.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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
                        " \"compute_mode\": %u, \"mig\": %u, \"utilisation\": %u,"
                        " \"model\": \"%63[^\"]\"}",
                        card->uuid, &card->memory_bytes, &card->seconds_per_gib, &card->compute_mode,
                        &card->mig, &card->utilisation, card->model);
    uselocale(previous);
    freelocale(plain);
    return fields == 7;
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

const char *own_device_dir(void)
{
    const char *directory = getenv("EMULATED_GPU_DEVICES");
    return directory ? directory : "/dev";
}

bool read_container_cards(struct cards *cards, const char *device_dir)
{
    if (!read_node_cards(cards))
        return false;
    int kept = 0;
    for (int i = 0; i < cards->count; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/nvidia%d", device_dir, i);
        if (access(path, F_OK) == 0)
            cards->at[kept++] = cards->at[i];
    }
    cards->count = kept;
    return true;
}

void apply_cuda_visible_devices(struct cards *cards)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (list)
        select_cards(cards, list);
}

void uuid_bytes(const struct card *card, unsigned char bytes[16])
{
    const char *digits = card->uuid + strlen("GPU");
    for (int i = 0; i < 16; i++, digits += 2) {
        digits += *digits == '-';
        sscanf(digits, "%2hhx", &bytes[i]);
    }
}
