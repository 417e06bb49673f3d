package trefoil;

import trefoil.bus.v1.Bus;

/** Where a message is in a stored topic. */
public record Position(int partition, long offset) {
  Bus.Position toWire() {
    return Bus.Position.newBuilder().setPartition(partition).setOffset(offset).build();
  }
}
