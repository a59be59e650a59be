from stable_baselines3 import PPO

PPO("MlpPolicy", "CartPole-v1", n_steps=256, n_epochs=5, device="cpu").learn(2048)  # <learn>
