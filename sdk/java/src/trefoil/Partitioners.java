package trefoil;

import com.google.protobuf.ByteString;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.zip.CRC32;
import trefoil.bus.v1.Bus;

/** The hashes by which a key picks its partition. */
final class Partitioners {
  private static final int FACTOR = 0x5bd1e995;
  private static final int KAFKA_SEED = 0x9747b28c;

  private Partitioners() {}

  static long hash(Bus.Partitioner partitioner, ByteString key) {
    if (partitioner == Bus.Partitioner.MURMUR2) {
      return murmur2(key.asReadOnlyByteBuffer().order(ByteOrder.LITTLE_ENDIAN)) & Integer.MAX_VALUE;
    }
    CRC32 checksum = new CRC32();
    checksum.update(key.asReadOnlyByteBuffer());
    return checksum.getValue();
  }

  private static int murmur2(ByteBuffer key) {
    int state = KAFKA_SEED ^ key.remaining();
    while (key.remaining() >= Integer.BYTES) {
      int mixed = key.getInt() * FACTOR;
      state = state * FACTOR ^ (mixed ^ mixed >>> 24) * FACTOR;
    }
    if (key.hasRemaining()) {
      for (int shift = 0; key.hasRemaining(); shift += Byte.SIZE) {
        state ^= Byte.toUnsignedInt(key.get()) << shift;
      }
      state *= FACTOR;
    }
    state = (state ^ state >>> 13) * FACTOR;
    return state ^ state >>> 15;
  }
}
