/* Runs a flat image from `abmspconv compile --flat` on the core. C99, with no allocation. */
#ifndef ABM_DRIVER_H
#define ABM_DRIVER_H

#include <stddef.h>
#include <stdint.h>

/* The core's own errors are the positive ABMSPCONV_FAULT_* codes. */
enum { ABM_OK = 0, ABM_BAD_IMAGE = -1, ABM_OTHER_CORE = -2, ABM_NO_ROOM = -3, ABM_BUSY = -4 };

struct abm_device {
    uint32_t (*read)(uint32_t offset); /* a register */
    void (*write)(uint32_t offset, uint32_t value);
    volatile uint8_t *memory; /* uncached, or coherent with the core */
    uint32_t bus_address;     /* of `memory`, as the core sees it */
    uint32_t memory_bytes;
};

/* Checks the image and the core, and loads the weights. Call it once. */
int abm_load(const struct abm_device *device, const uint8_t *image, size_t image_bytes);

/* Runs one batch. Each map is 8-bit [image][channel][row][column], in the model's own type. */
int abm_run(const struct abm_device *device, const uint8_t *image, const uint8_t *const inputs[],
            uint8_t *const outputs[]);

#endif
