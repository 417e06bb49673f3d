/** The hashes by which a key picks its partition. Browsers offer neither. */

import { Partitioner } from "./generated/bus_pb.js";

export function hashOf(partitioner: Partitioner, key: Uint8Array): number {
  return partitioner === Partitioner.MURMUR2 ? murmur2(key) & 0x7fffffff : crc32(key);
}

/** CRC-32 (IEEE). Keys are short, so it needs no table. */
function crc32(bytes: Uint8Array): number {
  let crc = ~0;
  for (const byte of bytes) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  }
  return ~crc >>> 0;
}

/** With Kafka's seed. */
function murmur2(bytes: Uint8Array): number {
  const spread = (word: number): number => Math.imul(word, 0x5bd1e995);
  let state = 0x9747b28c ^ bytes.length;
  for (let at = 0; at < bytes.length; at += 4) {
    const part = bytes.subarray(at, at + 4);
    const word = part.reduceRight((high, byte) => (high << 8) | byte, 0);
    const mixed = spread(word);
    state = part.length < 4 ? spread(state ^ word) : spread(state) ^ spread(mixed ^ (mixed >>> 24));
  }
  state = spread(state ^ (state >>> 13));
  return state ^ (state >>> 15);
}
