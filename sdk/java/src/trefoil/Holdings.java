package trefoil;

import com.google.protobuf.ByteString;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;
import trefoil.bus.v1.Bus;

/** The topics and subscriptions that a client holds, and getting them back after a loss. */
final class Holdings {
  /** How long a subscriber waits for a topic to return. */
  private static final Duration RETURN_WINDOW = Duration.ofSeconds(60);
  /** How long, beyond the client's timeout, the network may take to forget its old connection. */
  private static final Duration RELEASE_WINDOW = Duration.ofSeconds(6);
  private static final Duration RETRY_PAUSE = Duration.ofMillis(250);

  private final Inbox inbox;
  private final Duration releaseWindow;
  private final Map<String, Held> publications = new LinkedHashMap<>();
  private final Map<String, List<Held>> subscriptions = new HashMap<>();
  /** What the broker does not have, in the order in which to ask for it. */
  private final Set<Held> wanted = new LinkedHashSet<>();

  private static final class Held {
    Bus.Topic topic;
    Bus.Command command;
    Deadline until;
    Deadline retryAt;
    boolean asked;
    /** The program takes it to be in force, so its calls wait for the outcome. */
    boolean blocking;

    Held(Bus.Topic topic, Bus.Command command) {
      this.topic = topic;
      this.command = command;
    }

    boolean isSubscription() {
      return command.getCmd() == Bus.CommandType.SUB_TOPICS;
    }

    boolean outlivesTopic() {
      List<String> levels = List.of(topic.getId().split("/"));
      return command.getWait() || levels.contains("+") || levels.contains("#");
    }

    boolean isSameAs(Bus.Command other) {
      ByteString key = command.getKeyFilter();
      return command.hasKeyFilter() == other.hasKeyFilter()
          && key.equals(other.getKeyFilter())
          && command.getGroup().equals(other.getGroup());
    }

    Bus.Command claim() {
      Bus.Topic.Builder selector = command.getTopics().getTopics(0).toBuilder();
      if (isSubscription() && !outlivesTopic()) {
        // Refuses a stranger's topic with the same id.
        selector.setOwner(topic.getOwner());
      }
      // Beginning at the oldest again would repeat messages.
      return command.toBuilder().setTopics(Requests.only(selector)).clearFromOldest().build();
    }
  }

  Holdings(Inbox inbox, Duration timeout) {
    this.inbox = inbox;
    releaseWindow = timeout.plus(RELEASE_WINDOW);
  }

  /** Notes the effect of a command that has succeeded on this topic. */
  synchronized void record(Bus.Command command, Bus.Topic topic) {
    String id = topic.getId();
    switch (command.getCmd()) {
      case CREATE_TOPICS, PUB_TOPICS -> {
        Held earlier = dropPublication(id);
        Bus.Command.Builder again = command.toBuilder();
        if (earlier != null && earlier.command.getWatchSubscribers()) {
          again.setWatchSubscribers(true);
        }
        if (topic.hasMemory()) {
          // Lets any publisher make a memory topic again when its home is lost.
          again.setMemory(topic.getMemory());
        }
        publications.put(id, new Held(topic, again.build()));
      }
      case DELETE_TOPICS, UNPUB_TOPICS -> dropPublication(id);
      case SUB_TOPICS -> {
        boolean waits =
            subscriptionsTo(id).stream().anyMatch(h -> h.isSameAs(command) && h.command.getWait());
        dropSubscriptions(id, held -> held.isSameAs(command));
        Held held = new Held(topic, waits ? command.toBuilder().setWait(true).build() : command);
        subscriptions.computeIfAbsent(id, absent -> new ArrayList<>()).add(held);
      }
      case UNSUB_TOPICS -> dropSubscriptions(id, held -> true);
      default -> { }
    }
  }

  /** Stops waiting for this topic to return. False if nothing was waiting for it. */
  synchronized boolean stopAwaiting(String id) {
    return dropSubscriptions(id, wanted::contains);
  }

  synchronized void noticed(Notice notice) {
    String id = notice.topic().id();
    Held publication = publications.get(id);
    if (publication != null && !wanted.contains(publication)) {
      boolean stored = notice.topic().isStored();
      if (notice.kind() == Notice.Kind.BROKER_LOST && stored) {
        want(publication, releaseWindow, false);
      } else if (notice.kind() == Notice.Kind.ID_CONFLICT
          || notice.kind() == Notice.Kind.TOPIC_DELETED && stored) {
        dropPublication(id);
      }
    }
    // Unsubscribing is recorded from its answer.
    if (notice.endsSubscription() && notice.kind() != Notice.Kind.UNSUBSCRIBED) {
      Predicate<Held> ended = held -> !wanted.contains(held) && !held.outlivesTopic();
      if (notice.mayReturn()) {
        subscriptionsTo(id).stream().filter(ended).forEach(h -> want(h, RETURN_WINDOW, false));
      } else {
        dropSubscriptions(id, ended);
      }
    }
  }

  /** Marks everything as wanted from the next connection. */
  synchronized void loseAll() {
    publications.values().forEach(held -> want(held, releaseWindow, true));
    for (List<Held> ofTopic : subscriptions.values()) {
      for (Held held : ofTopic) {
        if (!wanted.contains(held) || held.blocking) {
          want(held, RETURN_WINDOW, true);
        }
      }
    }
  }

  /** Whether all that the program takes to be in force is so, or it has been told otherwise. */
  synchronized boolean areSettled() {
    return wanted.stream().noneMatch(held -> held.blocking);
  }

  /** Asks for what is due. Each command names one topic, because a command fails as a whole. */
  synchronized void claim(Connection connection) {
    for (Held held : wanted) {
      if (!held.asked && held.retryAt.hasPassed()) {
        held.asked =
            connection.request(
                Requests.of(held.claim()), (answer, failure) -> answered(held, answer, failure));
      }
    }
  }

  private synchronized void answered(Held held, Bus.Response answer, TrefoilException failure) {
    held.asked = false;
    if (!wanted.contains(held)) {
      return;
    }
    if (failure == null) {
      wanted.remove(held);
      held.topic = answer.getTopics().getTopicsList().stream().findFirst().orElse(held.topic);
      if (held.isSubscription()) {
        inbox.add(new Event.Resubscribed(new Topic(held.topic)));
      } else if (held.command.getWatchSubscribers()) {
        inbox.add(new Notice(Notice.about(held.topic, Bus.Notice.Kind.SUBSCRIBERS).build()));
      }
    } else if (failure.code() != ErrorCode.CONNECTION_LOST) {
      // Many claims are spread out, so that they do not flood the broker.
      held.retryAt = Deadline.after(RETRY_PAUSE.plusMillis(wanted.size() / 10));
      if (held.isSubscription()) {
        subscriptionRefused(held, failure);
      } else if (held.until.hasPassed()
          || !failure.isTransient() && failure.code() != ErrorCode.TOPIC_EXISTS) {
        dropPublication(held.topic.getId());
        inbox.add(new Event.TopicLost(new Topic(held.topic), failure));
      }
    }
  }

  private void subscriptionRefused(Held held, TrefoilException failure) {
    boolean missing = failure.code() == ErrorCode.TOPIC_DOES_NOT_EXIST;
    Topic topic = new Topic(held.topic);
    boolean isOpen = held.topic.getOwner() == 0 && topic.publisher().isEmpty();
    if (missing && isOpen && !topic.isStored() && !held.outlivesTopic()) {
      // A subscriber keeps an open topic in being, so its absence is no reason to stop.
      held.command = held.command.toBuilder().setWait(true).build();
      held.retryAt = Deadline.after(Duration.ZERO);
    } else if (held.until.hasPassed() || !missing && !failure.isTransient()) {
      dropSubscriptions(topic.id(), held::equals);
      inbox.add(new Event.SubscriptionLost(topic, failure));
    } else if (held.blocking) {
      held.blocking = false;
      Bus.Notice.Builder notice = Notice.about(held.topic, Bus.Notice.Kind.BROKER_LOST);
      inbox.add(new Notice(notice.setEndsSubscription(true).build()));
    }
  }

  private void want(Held held, Duration window, boolean blocking) {
    held.until = Deadline.after(window);
    held.retryAt = Deadline.after(Duration.ZERO);
    held.blocking = blocking;
    wanted.add(held);
  }

  private List<Held> subscriptionsTo(String id) {
    return subscriptions.getOrDefault(id, List.of());
  }

  private Held dropPublication(String id) {
    Held held = publications.remove(id);
    wanted.remove(held);
    return held;
  }

  private boolean dropSubscriptions(String id, Predicate<Held> which) {
    List<Held> dropped = subscriptionsTo(id).stream().filter(which).toList();
    dropped.forEach(wanted::remove);
    subscriptions.computeIfPresent(
        id,
        (key, ofTopic) -> {
          ofTopic.removeAll(dropped);
          return ofTopic.isEmpty() ? null : ofTopic;
        });
    return !dropped.isEmpty();
  }
}
