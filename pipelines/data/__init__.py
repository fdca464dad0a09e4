"""source -> manifest -> TFRecords -> split -> tf.data. Only `batches` loads TensorFlow."""
