#include "abm_driver.h"

#include "abmspconv.h" /* from `abmspconv verilog` */

#define PARAMETER_COUNT ((ABMSPCONV_REG_BUS_BYTES - ABMSPCONV_REG_NCU) / 4 + 1)

/* The image's header, and then each of its maps, in words. */
enum { IDENTITY, PARAMETERS, BATCH = PARAMETERS + PARAMETER_COUNT, MEMORY_BYTES, FETCH_PROGRAM,
       TASK_PROGRAM, IMAGE_BYTES, INPUTS, OUTPUTS, MAPS };
enum { ADDRESS, ROW_BYTES, CHANNELS, HEIGHT, WIDTH, IS_UNSIGNED, MAP_WORDS };

static uint32_t word(const uint8_t *bytes, size_t index) {
    const uint8_t *at = bytes + 4 * index;
    return at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
}

static int is_busy(const struct abm_device *device) {
    return (device->read(ABMSPCONV_REG_STATUS) &
            (ABMSPCONV_STATUS_BUSY | ABMSPCONV_STATUS_BUS_RESET)) != 0;
}

int abm_load(const struct abm_device *device, const uint8_t *image, size_t image_bytes) {
    if (image_bytes < 4 * MAPS || word(image, IDENTITY) != ABMSPCONV_IDENTITY) return ABM_BAD_IMAGE;
    uint64_t maps = (uint64_t)word(image, INPUTS) + word(image, OUTPUTS);
    uint64_t start = 4 * (MAPS + MAP_WORDS * maps);
    uint32_t size = word(image, IMAGE_BYTES), needed = word(image, MEMORY_BYTES);
    if (start + size != image_bytes || size > needed) return ABM_BAD_IMAGE;

    if (device->read(ABMSPCONV_REG_IDENTITY) != ABMSPCONV_IDENTITY) return ABM_OTHER_CORE;
    for (uint32_t n = 0; n < PARAMETER_COUNT; ++n)
        if (device->read(ABMSPCONV_REG_NCU + 4 * n) != word(image, PARAMETERS + n))
            return ABM_OTHER_CORE;
    if (needed > device->memory_bytes) return ABM_NO_ROOM;
    if (is_busy(device)) return ABM_BUSY;

    for (uint32_t n = 0; n < size; ++n) device->memory[n] = image[start + n];
    device->write(ABMSPCONV_REG_BASE, device->bus_address);
    device->write(ABMSPCONV_REG_SIZE, needed);
    device->write(ABMSPCONV_REG_FETCH_PROGRAM, word(image, FETCH_PROGRAM));
    device->write(ABMSPCONV_REG_TASK_PROGRAM, word(image, TASK_PROGRAM));
    return ABM_OK;
}

/* The core keeps a row of every image together, and a uint8 map less 128. */
static void copy_map(const struct abm_device *device, const uint8_t *image, uint32_t index,
                     const uint8_t *from, uint8_t *to) {
    const uint8_t *map = image + 4 * (MAPS + MAP_WORDS * index);
    uint32_t rows = word(map, CHANNELS) * word(map, HEIGHT), width = word(map, WIDTH);
    uint8_t flip = word(map, IS_UNSIGNED) ? 0x80 : 0;
    for (uint32_t n = 0; n < word(image, BATCH); ++n)
        for (uint32_t row = 0; row < rows; ++row) {
            volatile uint8_t *at =
                device->memory + word(map, ADDRESS) + row * word(map, ROW_BYTES) + n * width;
            for (uint32_t column = 0; column < width; ++column) {
                if (from) at[column] = *from++ ^ flip;
                else *to++ = at[column] ^ flip;
            }
        }
}

int abm_run(const struct abm_device *device, const uint8_t *image, const uint8_t *const inputs[],
            uint8_t *const outputs[]) {
    uint32_t count = word(image, INPUTS), status;
    if (is_busy(device)) return ABM_BUSY;
    for (uint32_t n = 0; n < count; ++n) copy_map(device, image, n, inputs[n], NULL);

    device->write(ABMSPCONV_REG_CONTROL, ABMSPCONV_CONTROL_START);
    do status = device->read(ABMSPCONV_REG_STATUS); /* the core's watchdog bounds this loop */
    while (status & ABMSPCONV_STATUS_BUSY);
    device->write(ABMSPCONV_REG_CONTROL, ABMSPCONV_CONTROL_ACKNOWLEDGE);
    if (!(status & ABMSPCONV_STATUS_DONE)) return ABMSPCONV_FAULT_ABORTED;
    if (status & ABMSPCONV_STATUS_ERROR)
        return (int)((status & ABMSPCONV_STATUS_ERROR) >> ABMSPCONV_STATUS_ERROR_SHIFT);

    for (uint32_t n = 0; n < word(image, OUTPUTS); ++n)
        copy_map(device, image, count + n, NULL, outputs[n]);
    return ABM_OK;
}
