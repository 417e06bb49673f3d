package trefoil;

import trefoil.bus.v1.Bus;

/** A topic, as the broker described it. */
public final class Topic {
  private final Bus.Topic wire;

  Topic(Bus.Topic wire) {
    this.wire = wire;
  }

  /** The id, which is unique in the network. In a notice it may be a pattern. */
  public String id() {
    return wire.getId();
  }

  /** The name, which need not be unique. */
  public String name() {
    return wire.getName().isEmpty() ? id() : wire.getName();
  }

  /** The owner's name, which is empty for an open topic. */
  public String publisher() {
    return wire.getPublisher();
  }

  /** How many subscriptions in the network cover it. */
  public int subscribers() {
    return wire.getSubscribers();
  }

  /** Whether its messages are kept, on disk or in memory. */
  public boolean isStored() {
    return wire.hasDurable() || wire.hasMemory();
  }

  @Override
  public String toString() {
    return id();
  }
}
