package trefoil;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyFactory;
import java.security.KeyStore;
import java.security.PrivateKey;
import java.security.cert.Certificate;
import java.security.cert.CertificateException;
import java.security.cert.CertificateFactory;
import java.security.spec.InvalidKeySpecException;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.Base64;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import javax.net.ssl.KeyManager;
import javax.net.ssl.KeyManagerFactory;

/** Reads a client's certificate and its key. */
final class Identity {
  private static final Pattern KEY =
      Pattern.compile("-----BEGIN PRIVATE KEY-----([A-Za-z0-9+/=\\s]+)-----END PRIVATE KEY-----");
  /** The store never leaves memory. */
  private static final char[] NO_PASSWORD = {};

  private Identity() {}

  static KeyManager[] read(Path certificateFile, Path keyFile) {
    Certificate[] chain = chain(certificateFile);
    try {
      KeyStore store = KeyStore.getInstance("PKCS12");
      store.load(null, null);
      PrivateKey key = key(keyFile, chain[0].getPublicKey().getAlgorithm());
      store.setKeyEntry("client", key, NO_PASSWORD, chain);
      KeyManagerFactory managers = KeyManagerFactory.getInstance("SunX509");
      managers.init(store, NO_PASSWORD);
      return managers.getKeyManagers();
    } catch (IOException e) {
      throw new UncheckedIOException("cannot read the key file " + keyFile, e);
    } catch (GeneralSecurityException e) {
      throw new IllegalArgumentException(
          "cannot use " + keyFile + " with " + certificateFile + ": " + e.getMessage(), e);
    }
  }

  private static Certificate[] chain(Path pem) {
    try (InputStream in = Files.newInputStream(pem)) {
      var chain = CertificateFactory.getInstance("X.509").generateCertificates(in);
      if (chain.isEmpty()) {
        throw new CertificateException("it is empty");
      }
      return chain.toArray(Certificate[]::new);
    } catch (IOException e) {
      throw new UncheckedIOException("cannot read the certificate file " + pem, e);
    } catch (CertificateException e) {
      throw new IllegalArgumentException(pem + " is not a file of certificates in PEM form", e);
    }
  }

  private static PrivateKey key(Path pem, String algorithm)
      throws IOException, GeneralSecurityException {
    Matcher found = KEY.matcher(Files.readString(pem, StandardCharsets.ISO_8859_1));
    if (!found.find()) {
      throw new InvalidKeySpecException("it has no unencrypted PKCS #8 key in PEM form");
    }
    byte[] encoded = Base64.getMimeDecoder().decode(found.group(1));
    return KeyFactory.getInstance(algorithm).generatePrivate(new PKCS8EncodedKeySpec(encoded));
  }
}
