/* CRC-32, eight bytes at a time. zlib has it too, but the engine needs only libc. */
#include "model/export.h"
#include <pthread.h>
#include <string.h>

static uint32_t tables[8][256]; /* [k][byte] is the remainder of that byte followed by k zeros */

static void fill_tables(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t remainder = byte;
        for (int bit = 0; bit < 8; bit++) remainder = remainder >> 1 ^ (0xEDB88320u & -(remainder & 1));
        tables[0][byte] = remainder;
    }
    for (int k = 1; k < 8; k++)
        for (int byte = 0; byte < 256; byte++)
            tables[k][byte] = tables[k - 1][byte] >> 8 ^ tables[0][tables[k - 1][byte] & 0xFF];
}

uint32_t dlr_crc32(uint32_t crc, const void *data, size_t bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_tables);
    const uint8_t *next = data;
    crc = ~crc;
    for (; bytes >= 8; bytes -= 8, next += 8) {
        uint64_t word;
        memcpy(&word, next, sizeof word);
        word ^= crc;
        crc = 0;
#pragma GCC unroll 8
        for (int k = 0; k < 8; k++) crc ^= tables[7 - k][word >> 8 * k & 0xFF];
    }
    for (; bytes; bytes--) crc = crc >> 8 ^ tables[0][(crc ^ *next++) & 0xFF];
    return ~crc;
}
