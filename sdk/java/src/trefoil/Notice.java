package trefoil;

import trefoil.bus.v1.Bus;

/** News of a topic or a subscription, in order with the topic's messages. */
public final class Notice implements Event {
  private final Bus.Notice wire;

  /** What has happened. More kinds may be added. */
  public enum Kind {
    /** This client unsubscribed. */
    UNSUBSCRIBED,
    /** The topic was deleted. */
    TOPIC_DELETED,
    /** Its owner left or crashed. */
    PUBLISHER_GONE,
    /** Its owner's broker died, stopped or is cut off. */
    BROKER_LOST,
    /** Another topic won the id when a split network healed. */
    ID_CONFLICT,
    /** Messages were skipped here. */
    MISSED,
    /** A watched topic has a new count in {@link Topic#subscribers}. */
    SUBSCRIBERS,
    /** A kind that this release does not know. */
    UNKNOWN,
  }

  Notice(Bus.Notice wire) {
    this.wire = wire;
  }

  /** Begins a notice of the library's own making. */
  static Bus.Notice.Builder about(Bus.Topic topic, Bus.Notice.Kind kind) {
    return Bus.Notice.newBuilder().setTopic(topic).setKind(kind);
  }

  /** What has happened. */
  public Kind kind() {
    return switch (wire.getKind()) {
      case UNSUBSCRIBED -> Kind.UNSUBSCRIBED;
      case TOPIC_DELETED -> Kind.TOPIC_DELETED;
      case PUBLISHER_GONE -> Kind.PUBLISHER_GONE;
      case BROKER_LOST -> Kind.BROKER_LOST;
      case ID_CONFLICT -> Kind.ID_CONFLICT;
      case MISSED -> Kind.MISSED;
      case SUBSCRIBERS -> Kind.SUBSCRIBERS;
      default -> Kind.UNKNOWN;
    };
  }

  /** To which topic. */
  public Topic topic() {
    return new Topic(wire.getTopic());
  }

  /** For {@link Kind#MISSED}, how many messages; 0 if that cannot be known. */
  public long missed() {
    return wire.getMissed();
  }

  /** Whether the subscription has ended. */
  public boolean endsSubscription() {
    return wire.getEndsSubscription();
  }

  /** Whether the topic is likely to return. If it does within a minute, the client resubscribes. */
  public boolean mayReturn() {
    return wire.getMayReturn() || kind() == Kind.BROKER_LOST;
  }

  @Override
  public String toString() {
    return "Notice[" + kind() + ", " + topic() + (missed() > 0 ? ", " + missed() : "") + "]";
  }
}
